/* A stand-in for libTH and libTHNN, and a Lua C module so that it can raise Lua's errors.
   With OLD_SIGNATURES, its passes are declared as they were in early 2016. */
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct lua_State lua_State;
int luaL_error(lua_State *, const char *format, ...);

static lua_State *lua;

int luaopen_libTH(lua_State *state) {
  lua = state;
  return 0;
}

void _THError(const char *file, int line, const char *format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  luaL_error(lua, "%s at %s:%d", message, file, line);
}

#define REQUIRE(condition, message) \
  if (!(condition)) _THError(__FILE__, __LINE__, message)

#define PASTE(a, b, c, d) a##b##c##d
#define NAME(a, b, c, d) PASTE(a, b, c, d)
#define Storage NAME(TH, Real, Storage, )
#define Tensor NAME(TH, Real, Tensor, )
#define TH(name) NAME(TH, Real, Tensor_, name)
#define THNN(name) NAME(THNN_, Real, SpatialConvolutionMM_, name)

enum { RESIZABLE = 2 };

#define Real Float
#define real float
#include "tensor.inc"
#include "convolution.inc"
#undef Real
#undef real

#define Real Double
#define real double
#include "tensor.inc"
#include "convolution.inc"
