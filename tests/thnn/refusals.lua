-- A bad argument is a Lua error that names it, raised before any tensor changes.

local monokern, Layer, tensors = require 'monokern', require 'layer', require 'tensors'
local test, Real = ...

local FORWARD, BACKWARD, PARAMETERS = 'updateOutput', 'updateGradInput', 'accGradParameters'
local ALL = { FORWARD, BACKWARD, PARAMETERS }

local function assert_raises(pattern, ...)
  local ok, message = pcall(...)
  assert(not ok, 'no error')
  assert(message:find(pattern), message)
end

local function snapshot(layer)
  local parts = {}
  for i, name in ipairs(Layer.TENSORS) do
    parts[i] = layer[name] and tensors.snapshot(layer[name]) or ''
  end
  return table.concat(parts)
end

local function refuses(passes, pattern, spoil, partial)
  for _, pass in ipairs(passes) do
    test(pass .. ' refuses ' .. pattern, function()
      monokern(true, partial)
      local layer = Layer.new(Real)
      spoil(layer)
      local before = snapshot(layer)
      assert_raises('monokern: ' .. pattern, layer[pass], layer)
      assert(snapshot(layer) == before, 'a tensor changed')
    end)
  end
end

local function set(name, value)
  return function(layer) layer[name] = value end
end

local function reshape(name, shape)
  return set(name, tensors.random(Real, shape))
end

local function share(name, other)
  return function(layer) layer[name].storage = layer[other].storage end
end

refuses(ALL, 'stride: expected at least 1', set('dW', 0))
refuses(ALL, 'stride: expected no negative', set('dH', -1))
refuses(ALL, 'padding: expected no negative', set('padW', -1))
refuses(ALL, 'kernel: expected no negative', set('kH', -4))
refuses(ALL, '%a*eight: expected %(out, in, 4, 0%)', set('kW', 0))
refuses(ALL, 'kernel: expected a kernel within', reshape('input', { 2, 3, 1, 8 }))
refuses(ALL, 'input: expected 3 or 4 axes', reshape('input', { 9, 8 }))
refuses({ FORWARD, BACKWARD }, 'weight: expected 4 input channels', reshape('input', { 2, 4, 9, 8 }))
refuses({ PARAMETERS }, 'gradWeight: expected 4 input channels', reshape('input', { 2, 4, 9, 8 }))
refuses(ALL, 'input: expected a tensor with elements', set('input', tensors.empty(Real)))
refuses({ FORWARD, BACKWARD }, 'weight: expected %(out', reshape('weight', { 5, 35 }))
refuses({ FORWARD, BACKWARD }, 'weight: expected %(out', reshape('weight', { 5, 3, 3, 4 }))
refuses({ FORWARD }, 'bias: expected', reshape('bias', { 4 }))
refuses({ FORWARD }, 'bias: expected a tensor with elements', set('bias', tensors.empty(Real)))
refuses({ PARAMETERS }, 'gradBias: expected', reshape('gradBias', { 6 }))
for _, shape in ipairs { { 1, 5, 4, 10 }, { 2, 5, 4, 9 }, { 5, 4, 10 } } do
  refuses({ BACKWARD, PARAMETERS }, 'gradOutput: expected', reshape('gradOutput', shape))
end

for name, passes in pairs {
  input = ALL, weight = { FORWARD, BACKWARD }, gradOutput = { BACKWARD, PARAMETERS },
  output = { FORWARD }, gradInput = { BACKWARD }, gradWeight = { PARAMETERS },
} do
  refuses(passes, name .. ': expected a tensor, got NULL', set(name, nil))
  for _, offset in ipairs { -1, 1, 2 ^ 62 } do
    refuses(passes, name .. ': expected a tensor within its storage', function(layer)
      layer[name].storageOffset = offset
    end)
  end
end
refuses(ALL, 'input: expected a tensor within', function(layer) layer.input.storage = nil end)
refuses(ALL, 'input: expected a tensor within', function(layer) layer.input.stride[0] = -1 end)

refuses({ FORWARD }, 'output: .* overlap input', function(layer) layer.output = layer.input end)
refuses({ FORWARD }, 'output: .* overlap bias', share('output', 'bias'))
refuses({ BACKWARD }, 'gradInput: .* overlap gradOutput', share('gradInput', 'gradOutput'))
refuses({ BACKWARD }, 'gradInput: .* overlap input', function(layer)
  layer.gradInput = layer.input
end)
refuses({ PARAMETERS }, 'gradWeight: .* overlap input', share('gradWeight', 'input'))
refuses({ PARAMETERS }, 'gradWeight: .* overlap gradBias', share('gradBias', 'gradWeight'))
refuses({ PARAMETERS }, 'gradBias: .* overlap gradOutput', share('gradBias', 'gradOutput'))
refuses({ FORWARD }, 'finput: .* overlap weight', share('finput', 'weight'), true)
refuses({ FORWARD }, 'finput: expected a tensor of its own', function(layer)
  layer.finput = layer.output
end, true)
refuses({ FORWARD }, 'output: .* do not overlap', function(layer)
  layer.output = tensors.random(Real, tensors.shape(layer.gradOutput))
  layer.output.stride[0] = 0
end, true)

-- The bias's storage is a window on the output's, which would have to move.
refuses({ FORWARD }, 'output: .* overlap bias', function(layer)
  layer.output = tensors.random(Real, { 8 })
  layer.output.storageOffset, layer.bias.storage.data = 5, layer.output.storage.data
end)

test('an error of the resize passes through, and so does its damage', function()
  monokern(true)
  local layer = Layer.new(Real)
  layer.output = tensors.random(Real, { 1 })
  layer.output.storage.flag = 0
  assert_raises('not resizable', layer.updateOutput, layer)
  assert_raises('output: expected a tensor within its storage', layer.updateOutput, layer)
end)

test('a tensor of the other type is refused', function()
  monokern(true)
  local layer = Layer.new(Real)
  layer.weight = Layer.new(Real == 'Float' and 'Double' or 'Float').weight
  assert_raises('cannot convert', layer.updateOutput, layer)
end)

test('an error is caught from a loop that is hot enough to compile', function()
  monokern(true)
  local layer = Layer.new(Real, { batch = false, inputs = 1, outputs = 1, height = 2, width = 1 })
  assert_raises('stride', function()
    for stride = 500, 0, -1 do
      layer.dW = stride
      layer:updateOutput()
    end
  end)
end)
