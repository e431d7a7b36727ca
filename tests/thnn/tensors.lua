-- Makes and reads the host's tensors through their C structs.

local ffi = require 'ffi'
require 'nn'
local C = require('nn.THNN').C

ffi.cdef [[
THFloatTensor *THFloatTensor_new(void);
THDoubleTensor *THDoubleTensor_new(void);
void THFloatTensor_resize4d(THFloatTensor *, long, long, long, long);
void THDoubleTensor_resize4d(THDoubleTensor *, long, long, long, long);
]]

local tensors = {}

function tensors.empty(Real)
  return C['TH' .. Real .. 'Tensor_new']()
end

-- A dense tensor of small random integers.
function tensors.random(Real, shape)
  local tensor = tensors.empty(Real)
  C['TH' .. Real .. 'Tensor_resize4d'](
    tensor, shape[1], shape[2] or 0, shape[3] or 0, shape[4] or 0)
  for i = 0, tonumber(tensor.storage.size) - 1 do
    tensor.storage.data[i] = math.random(-4, 4)
  end
  return tensor
end

function tensors.shape(tensor)
  local shape = {}
  for axis = 1, tensor.nDimension do
    shape[axis] = tonumber(tensor.size[axis - 1])
  end
  return shape
end

-- Where each element is in the storage, in row-major order.
local function offsets(tensor)
  local list = { tensor.nDimension > 0 and tensor.storageOffset or nil }
  for axis, size in ipairs(tensors.shape(tensor)) do
    local longer = {}
    for _, offset in ipairs(list) do
      for index = 0, size - 1 do
        longer[#longer + 1] = offset + index * tensor.stride[axis - 1]
      end
    end
    list = longer
  end
  return list
end

function tensors.values(tensor)
  local values = {}
  for i, offset in ipairs(offsets(tensor)) do
    values[i] = tensor.storage.data[offset]
  end
  return values
end

-- A copy at an offset, with its axes nested the other way round, gaps, and the first axis reversed.
function tensors.scattered(Real, source)
  local shape, values = tensors.shape(source), tensors.values(source)
  local tensor, stride = tensors.random(Real, shape), 2
  tensor.storage = tensors.random(Real, { 2 * #values + 3 }).storage
  for axis, size in ipairs(shape) do
    tensor.stride[axis - 1], stride = stride, stride * size
  end
  tensor.stride[0], tensor.storageOffset = -2, 3 + 2 * (shape[1] - 1)
  for i, offset in ipairs(offsets(tensor)) do
    tensor.storage.data[offset] = values[i]
  end
  return tensor
end

-- The shape, the offset and the whole storage, as text to compare.
function tensors.snapshot(tensor)
  local storage, bytes = tensor.storage, ''
  if storage ~= nil then
    local first = ffi.cast('char *', storage.data)
    bytes = ffi.string(first, ffi.cast('char *', storage.data + storage.size) - first)
  end
  return table.concat(tensors.shape(tensor), 'x') .. '@' .. tostring(tensor.storageOffset) .. bytes
end

function tensors.assert_close(name, got, wanted, tolerance)
  local shapes = { table.concat(tensors.shape(got), 'x'), table.concat(tensors.shape(wanted), 'x') }
  assert(shapes[1] == shapes[2], ('%s is %s, not %s'):format(name, unpack(shapes)))
  local values = tensors.values(got)
  for i, value in ipairs(tensors.values(wanted)) do
    if not (math.abs(values[i] - value) <= tolerance) then
      error(('%s[%d] is %g, not %g'):format(name, i, values[i], value))
    end
  end
end

return tensors
