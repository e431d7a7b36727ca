-- Swaps Torch7's SpatialConvolutionMM for monokern's. See docs/torch7.md.
--
--   local monokern = require 'monokern'
--   monokern(true)        -- all three passes
--   monokern(true, true)  -- all but updateGradInput
--   monokern(false)       -- the stock ones again

local ffi = require 'ffi'
require 'nn'

-- The library raises Lua errors, which a C function called from a compiled trace must not do.
jit.off(true, true)

local library = ffi.load((assert(package.searchpath('libmonokern', package.cpath))))

-- nn has declared the exported names, perhaps with other signatures, so these go by aliases.
local DECLARATIONS = [[
void monokern_$Real_updateOutput(void *, $T, $T, $T, $T, $T, $T, $geometry)
  asm("THNN_$RealSpatialConvolutionMM_updateOutput");
void monokern_$Real_updateGradInput(void *, $T, $T, $T, $T, $T, $T, $T, $geometry)
  asm("THNN_$RealSpatialConvolutionMM_updateGradInput");
void monokern_$Real_accGradParameters(void *, $T, $T, $T, $T, $T, $T, $geometry, $real)
  asm("THNN_$RealSpatialConvolutionMM_accGradParameters");
]]

-- What each mode puts in the THNN table of one tensor type.
local function replacements(Real)
  ffi.cdef((DECLARATIONS
    :gsub('%$geometry', 'int, int, int, int, int, int')
    :gsub('%$T', 'TH$RealTensor *')
    :gsub('%$Real', Real)
    :gsub('%$real', Real:lower())))
  local prefix = 'monokern_' .. Real .. '_'

  local function accGradParameters(...)
    library[prefix .. 'accGradParameters'](nil, ...)
  end

  return {
    full = {
      -- Nothing will look at finput, so it is not allocated.
      SpatialConvolutionMM_updateOutput = function(input, output, weight, bias, _finput, ...)
        library[prefix .. 'updateOutput'](nil, input, output, weight, bias, nil, ...)
      end,
      -- Only older releases pass a bias. Neither it nor the buffers are used.
      SpatialConvolutionMM_updateGradInput = function(input, gradOutput, gradInput, weight, ...)
        library[prefix .. 'updateGradInput'](
          nil, input, gradOutput, gradInput, weight, nil, nil, nil, select(-6, ...))
      end,
      SpatialConvolutionMM_accGradParameters = accGradParameters,
    },
    partial = {
      SpatialConvolutionMM_updateOutput = function(...)
        library[prefix .. 'updateOutput'](nil, ...)
      end,
      SpatialConvolutionMM_accGradParameters = accGradParameters,
    },
  }
end

local types = { Float = replacements('Float'), Double = replacements('Double') }

-- For each THNN table, the functions that are swapped out of it at present.
local displaced = {}

return function(enable, partial)
  for THNN, stock in pairs(displaced) do
    for name, pass in pairs(stock) do
      THNN[name] = pass
    end
  end
  displaced = {}
  if not enable then
    return
  end
  for Real, modes in pairs(types) do
    local THNN, stock = torch.getmetatable('torch.' .. Real .. 'Tensor').THNN, {}
    for name, pass in pairs(partial and modes.partial or modes.full) do
      stock[name], THNN[name] = THNN[name], pass
    end
    displaced[THNN] = stock
  end
end
