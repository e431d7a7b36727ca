-- A convolution with its input and gradOutput, which calls the THNN table as nn's modules do.

local tensors = require 'tensors'

local Layer = {}
Layer.__index = Layer

Layer.TENSORS = {
  'input', 'output', 'gradOutput', 'gradInput', 'weight', 'bias', 'gradWeight', 'gradBias',
  'finput', 'fgradInput',
}

-- Equal options give equal values. No two of the default sizes could be swapped unnoticed.
function Layer.new(Real, options)
  local self = setmetatable({
    Real = Real, THNN = torch.getmetatable('torch.' .. Real .. 'Tensor').THNN,
    batch = 2, inputs = 3, outputs = 5, height = 9, width = 8,
    kW = 3, kH = 4, dW = 1, dH = 2, padW = 2, padH = 1, scale = 0.25,
  }, Layer)
  for name, value in pairs(options or {}) do
    self[name] = value
  end

  local function images(...)
    return tensors.random(Real, self.batch and { self.batch, ... } or { ... })
  end
  local function positions(size, kernel, stride, padding)
    return math.floor((size + 2 * padding - kernel) / stride) + 1
  end
  local weight = self.flat and { self.outputs, self.inputs * self.kH * self.kW }
    or { self.outputs, self.inputs, self.kH, self.kW }

  math.randomseed(1)
  self.input = images(self.inputs, self.height, self.width)
  self.gradOutput = images(self.outputs,
    positions(self.height, self.kH, self.dH, self.padH),
    positions(self.width, self.kW, self.dW, self.padW))
  self.weight, self.gradWeight = tensors.random(Real, weight), tensors.random(Real, weight)
  if not self.unbiased then
    self.bias = tensors.random(Real, { self.outputs })
    self.gradBias = tensors.random(Real, { self.outputs })
  end
  for _, name in ipairs { 'output', 'gradInput', 'finput', 'fgradInput' } do
    self[name] = tensors.empty(Real)
  end
  return self
end

function Layer:buffers_and_geometry(...)
  return self.finput, self.fgradInput, self.kW, self.kH, self.dW, self.dH, self.padW, self.padH, ...
end

function Layer:updateOutput()
  self.THNN.SpatialConvolutionMM_updateOutput(
    self.input, self.output, self.weight, self.bias, self:buffers_and_geometry())
end

function Layer:updateGradInput()
  local pass = self.THNN.SpatialConvolutionMM_updateGradInput
  if os.getenv('OLD_SIGNATURES') then
    pass(self.input, self.gradOutput, self.gradInput, self.weight, self.bias,
      self:buffers_and_geometry())
  else
    pass(self.input, self.gradOutput, self.gradInput, self.weight, self:buffers_and_geometry())
  end
end

function Layer:accGradParameters()
  self.THNN.SpatialConvolutionMM_accGradParameters(self.input, self.gradOutput, self.gradWeight,
    self.gradBias, self:buffers_and_geometry(self.scale))
end

function Layer:train()
  self:updateOutput()
  self:updateGradInput()
  self:accGradParameters()
  return self
end

return Layer
