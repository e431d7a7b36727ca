-- As much of `torch` and `nn` as the module and its tests touch.

local ffi = require 'ffi'

-- Both of these load the library with local symbols.
require 'libTH'
local C = ffi.load(package.searchpath('libTH', package.cpath))

local old = os.getenv('OLD_SIGNATURES')
local DECLARATIONS = [[
typedef struct {
  $real *data; ptrdiff_t size; int refcount; char flag; void *allocator, *allocatorContext, *view;
} TH$RealStorage;
typedef struct {
  long *size, *stride; int nDimension; TH$RealStorage *storage; ptrdiff_t storageOffset;
  int refcount; char flag;
} TH$RealTensor;
void THNN_$RealSpatialConvolutionMM_updateOutput(void *, $T, $T, $T, $T, $T, $T, $geometry);
void THNN_$RealSpatialConvolutionMM_updateGradInput(
  void *, $T, $T, $T, $T, $bias $T, $T, $geometry);
void THNN_$RealSpatialConvolutionMM_accGradParameters(
  void *, $T, $T, $T, $T, $T, $T, $geometry, $scale);
]]

local metatables = {}
for _, Real in ipairs { 'Float', 'Double' } do
  ffi.cdef((DECLARATIONS
    :gsub('%$bias', old and '$T,' or '')
    :gsub('%$scale', old and '$real' or 'double')
    :gsub('%$geometry', 'int, int, int, int, int, int')
    :gsub('%$T', 'TH$RealTensor *')
    :gsub('%$Real', Real)
    :gsub('%$real', Real:lower())))
  local THNN = {}
  for _, pass in ipairs { 'updateOutput', 'updateGradInput', 'accGradParameters' } do
    local name = 'SpatialConvolutionMM_' .. pass
    THNN[name] = function(...) C['THNN_' .. Real .. name](nil, ...) end
  end
  metatables['torch.' .. Real .. 'Tensor'] = { THNN = THNN }
end

torch = { getmetatable = function(name) return metatables[name] end }
package.loaded['nn.THNN'] = { C = C }
