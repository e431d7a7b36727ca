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

local PREFIX = 'SpatialConvolutionMM_'

-- The stock backward passes rely on the finput that the stock forward pass leaves. For each that
-- monokern's forward pass has left instead, by its address: 'sized' or 'untouched'.
local unfilled = {}

local function address(tensor)
  return tonumber(ffi.cast('uintptr_t', tensor))
end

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
      updateOutput = function(input, output, weight, bias, finput, ...)
        library[prefix .. 'updateOutput'](nil, input, output, weight, bias, nil, ...)
        unfilled[address(finput)] = 'untouched'
      end,
      -- Only older releases pass a bias. Neither it nor the buffers are used.
      updateGradInput = function(input, gradOutput, gradInput, weight, ...)
        library[prefix .. 'updateGradInput'](
          nil, input, gradOutput, gradInput, weight, nil, nil, nil, select(-6, ...))
      end,
      accGradParameters = accGradParameters,
    },
    partial = {
      updateOutput = function(...)
        library[prefix .. 'updateOutput'](nil, ...)
        unfilled[address((select(5, ...)))] = 'sized'
      end,
      accGradParameters = accGradParameters,
    },
  }
end

local types = { Float = replacements('Float'), Double = replacements('Double') }

-- The stock passes, except that monokern finishes a backward pass that they could not.
local function finishing(stock, ours)
  return {
    updateOutput = function(...)
      stock.updateOutput(...)
      unfilled[address((select(5, ...)))] = nil
    end,
    updateGradInput = function(...)
      local is_ours = unfilled[address((select(-8, ...)))] == 'untouched'
      return (is_ours and ours or stock).updateGradInput(...)
    end,
    accGradParameters = function(...)
      return (unfilled[address((select(5, ...)))] and ours or stock).accGradParameters(...)
    end,
  }
end

-- For each type, the passes that are swapped out at present, and whether they are finishing ones.
local displaced, is_finishing = {}, {}

local function install(THNN, passes)
  for name, pass in pairs(passes) do
    THNN[PREFIX .. name] = pass
  end
end

return function(enable, partial)
  for Real, modes in pairs(types) do
    local THNN, stock = torch.getmetatable('torch.' .. Real .. 'Tensor').THNN, displaced[Real]
    if not stock then
      stock = {}
      for name in pairs(modes.full) do
        stock[name] = THNN[PREFIX .. name]
      end
    elseif next(unfilled) and not is_finishing[Real] then
      stock, is_finishing[Real] = finishing(stock, modes.full), true
    end
    install(THNN, stock)
    displaced[Real] = enable and stock or nil
    if enable then
      install(THNN, partial and modes.partial or modes.full)
    end
  end
end
