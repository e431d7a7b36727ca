-- Each mode gives what the stock passes give.

local monokern, Layer, tensors = require 'monokern', require 'layer', require 'tensors'
local test, Real = ...

local TOLERANCE = Real == 'Float' and 1e-2 or 1e-10

local LAYERS = {
  ['a batch'] = {},
  ['one image'] = { batch = false },
  ['a batch of one'] = { batch = 1 },
  ['flat weights'] = { flat = true },
  ['no bias'] = { unbiased = true },
  ['a negative scale'] = { scale = -3 },
  ['1x1'] = { kW = 1, kH = 1, dH = 1, padW = 0, padH = 0, flat = true, batch = false },
  ['a kernel as large as the input'] = { kW = 8, kH = 9, padW = 0, padH = 0 },
  ['a stride that skips pixels'] = { kW = 2, kH = 2, dW = 3, dH = 4, padW = 0, padH = 0 },
  ['3x3 on many channels'] =
    { inputs = 32, outputs = 32, height = 12, width = 12, kH = 3, dH = 1, padW = 1 },
}

local function stock(options)
  monokern(false)
  return Layer.new(Real, options):train()
end

local function assert_agrees(ours, wanted)
  for _, name in ipairs { 'output', 'gradInput', 'gradWeight', 'gradBias' } do
    if wanted[name] then
      tensors.assert_close(name, ours[name], wanted[name], TOLERANCE)
    end
  end
end

for name, options in pairs(LAYERS) do
  local wanted = stock(options)

  test(name, function()
    monokern(true)
    local layer = Layer.new(Real, options):train()
    assert_agrees(layer, wanted)
    assert(layer.finput.storage == nil and layer.fgradInput.storage == nil)
  end)

  test(name .. ', partial', function()
    monokern(true, true)
    local layer = Layer.new(Real, options):train()
    assert_agrees(layer, wanted)
    assert(table.concat(tensors.shape(layer.finput), 'x')
      == table.concat(tensors.shape(wanted.finput), 'x'))
  end)

  test(name .. ', scattered', function()
    monokern(true)
    local layer = Layer.new(Real, options)
    layer.output = tensors.random(Real, tensors.shape(layer.gradOutput))
    layer.gradInput = tensors.random(Real, tensors.shape(layer.input))
    for _, tensor in ipairs(Layer.TENSORS) do
      if layer[tensor] and layer[tensor].nDimension > 0 then
        layer[tensor] = tensors.scattered(Real, layer[tensor])
      end
    end
    assert_agrees(layer:train(), wanted)
    assert(layer.output.stride[0] == -2 and layer.gradInput.stride[0] == -2)
  end)
end

test('any switch between the passes', function()
  local wanted, modes = stock(), { { false }, { true }, { true, true } }
  for _, forward in ipairs(modes) do
    for _, backward in ipairs(modes) do
      -- An earlier stock pass on other values leaves a finput of the right shape.
      for _, layer in ipairs { Layer.new(Real), Layer.new(Real, { stale = true }) } do
        if layer.stale then
          layer.finput = tensors.random(Real, tensors.shape(wanted.finput))
        end
        monokern(unpack(forward))
        layer:updateOutput()
        monokern(unpack(backward))
        layer:updateGradInput()
        layer:accGradParameters()
        assert_agrees(layer, wanted)
      end
    end
  end
end)

test('outputs follow a change of shape', function()
  for _, options in ipairs { { batch = 3 }, { batch = false } } do
    local used, wanted = stock(), stock(options)
    monokern(true, true)
    local layer = Layer.new(Real, options)
    layer.output, layer.gradInput, layer.finput = used.output, used.gradInput, used.finput
    assert_agrees(layer:train(), wanted)
  end
end)

test('an output may follow the input in its storage, which then moves', function()
  local wanted, layer = stock(), Layer.new(Real)
  layer.output.storage, layer.output.storageOffset = layer.input.storage, layer.input.storage.size
  monokern(true)
  assert_agrees(layer:train(), wanted)
end)
