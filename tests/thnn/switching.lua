-- Any sequence of modes leaves the THNN table as the last one alone would.

local monokern = require 'monokern'
local test, Real = ...

local THNN = torch.getmetatable('torch.' .. Real .. 'Tensor').THNN

local MODES = {
  { arguments = { false }, replaces = '' },
  { arguments = { false, true }, replaces = '' },
  { arguments = { true }, replaces = 'accGradParameters updateGradInput updateOutput' },
  { arguments = { true, true }, replaces = 'accGradParameters updateOutput' },
}

test('switching modes', function()
  local stock = {}
  for name, pass in pairs(THNN) do
    stock[name] = pass
  end

  local function switch(mode)
    monokern(unpack(mode.arguments))
    local replaced = {}
    for name, pass in pairs(stock) do
      assert(THNN[name], name)
      if THNN[name] ~= pass then
        replaced[#replaced + 1] = name:gsub('^SpatialConvolutionMM_', '')
      end
    end
    table.sort(replaced)
    assert(table.concat(replaced, ' ') == mode.replaces, table.concat(replaced, ' '))
  end

  for _, first in ipairs(MODES) do
    for _, second in ipairs(MODES) do
      switch(first)
      switch(second)
      switch(MODES[1])
    end
  end
end)
