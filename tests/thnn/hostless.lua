-- Calls the library at the given path in a process that has no libTH.

local ffi = require 'ffi'

ffi.cdef [[
void THNN_FloatSpatialConvolutionMM_updateOutput(
  void *, void *, void *, void *, void *, void *, void *, int, int, int, int, int, int);
]]
local library = ffi.load(arg[1])
library.THNN_FloatSpatialConvolutionMM_updateOutput(
  nil, nil, nil, nil, nil, nil, nil, 1, 1, 1, 1, 0, 0)
