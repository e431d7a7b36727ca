/* The stock passes as plain loops. Like Torch7's, they depend on each other through `finput`. */

#ifndef GEOMETRY
#define GEOMETRY int kW, int kH, int dW, int dH, int padW, int padH
#define AT(tensor, index) (*TH(at)(tensor, index))
#define FOR(index, count) for (long index = 0; index < (count); index++)
#define WINDOWS(input) windows(input->nDimension, input->size, kW, kH, dW, dH, padW, padH)

typedef struct {
  long batch, channels, height, width, outHeight, outWidth;
  /* The rows and columns of one image's part of `finput`. */
  long taps, positions;
  int kW, kH, dW, dH, padW, padH;
} Windows;

static Windows windows(int rank, const long *size, GEOMETRY) {
  long channels = size[rank - 3], height = size[rank - 2], width = size[rank - 1];
  long outHeight = (height + 2 * padH - kH) / dH + 1, outWidth = (width + 2 * padW - kW) / dW + 1;
  return (Windows){rank == 4 ? size[0] : 1, channels, height, width, outHeight, outWidth,
                   channels * kH * kW, outHeight * outWidth, kW, kH, dW, dH, padW, padH};
}

static long column(Windows w, long image, long tap, long position) {
  return (image * w.taps + tap) * w.positions + position;
}

/* The element of the input that a tap meets, or -1 in the padding. */
static long pixel(Windows w, long image, long tap, long position) {
  long y = position / w.outWidth * w.dH + tap / w.kW % w.kH - w.padH;
  long x = position % w.outWidth * w.dW + tap % w.kW - w.padW;
  if (y < 0 || y >= w.height || x < 0 || x >= w.width) return -1;
  return ((image * w.channels + tap / (w.kH * w.kW)) * w.height + y) * w.width + x;
}
#endif

void THNN(updateOutput)(void *state, Tensor *input, Tensor *output, Tensor *weight, Tensor *bias,
                        Tensor *finput, Tensor *fgradInput, GEOMETRY) {
  Windows w = WINDOWS(input);
  long planes = weight->size[0];
  if (input->nDimension == 3) {
    TH(resize2d)(finput, w.taps, w.positions);
    TH(resize3d)(output, planes, w.outHeight, w.outWidth);
  } else {
    TH(resize3d)(finput, w.batch, w.taps, w.positions);
    TH(resize4d)(output, w.batch, planes, w.outHeight, w.outWidth);
  }
  FOR(n, w.batch) FOR(t, w.taps) FOR(p, w.positions) {
    long source = pixel(w, n, t, p);
    AT(finput, column(w, n, t, p)) = source < 0 ? 0 : AT(input, source);
  }
  FOR(n, w.batch) FOR(o, planes) FOR(p, w.positions) {
    double sum = bias ? AT(bias, o) : 0;
    FOR(t, w.taps) sum += AT(weight, o * w.taps + t) * AT(finput, column(w, n, t, p));
    AT(output, (n * planes + o) * w.positions + p) = sum;
  }
}

void THNN(updateGradInput)(void *state, Tensor *input, Tensor *gradOutput, Tensor *gradInput,
                           Tensor *weight,
#ifdef OLD_SIGNATURES
                           Tensor *bias,
#endif
                           Tensor *finput, Tensor *fgradInput, GEOMETRY) {
  Windows w = WINDOWS(input);
  long planes = weight->size[0];
  TH(resizeAs)(gradInput, input);
  TH(resizeAs)(fgradInput, finput);
  FOR(i, TH(count)(gradInput)) AT(gradInput, i) = 0;
  FOR(n, w.batch) FOR(t, w.taps) FOR(p, w.positions) {
    real *sum = &AT(fgradInput, column(w, n, t, p));
    *sum = 0;
    FOR(o, planes) {
      *sum += AT(weight, o * w.taps + t) * AT(gradOutput, (n * planes + o) * w.positions + p);
    }
    long target = pixel(w, n, t, p);
    if (target >= 0) AT(gradInput, target) += *sum;
  }
}

void THNN(accGradParameters)(void *state, Tensor *input, Tensor *gradOutput, Tensor *gradWeight,
                             Tensor *gradBias, Tensor *finput, Tensor *fgradInput, GEOMETRY,
#ifdef OLD_SIGNATURES
                             real scale
#else
                             double scale
#endif
) {
  Windows w = WINDOWS(input);
  long planes = gradWeight->size[0];
  FOR(n, w.batch) FOR(o, planes) FOR(p, w.positions) {
    real gradient = scale * AT(gradOutput, (n * planes + o) * w.positions + p);
    FOR(t, w.taps) AT(gradWeight, o * w.taps + t) += gradient * AT(finput, column(w, n, t, p));
    if (gradBias) AT(gradBias, o) += gradient;
  }
}
