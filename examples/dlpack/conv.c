/* A convolution from C. It needs DLPack's header, which Debian has in libdlpack-dev.
 *
 *   cargo rustc --release --lib --features capi --crate-type cdylib
 *   cc examples/dlpack/conv.c -Isrc/capi -Ltarget/release -lmonokern -o target/conv
 *   LD_LIBRARY_PATH=target/release target/conv
 */
#include <monokern.h>
#include <stdio.h>

/* A row-major tensor of three axes in the host's memory. */
static DLTensor tensor(float *data, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = 3, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

int main(void) {
    float signal[] = {1, 4, 9, 16, 25}, difference[] = {-1, 1}, steps[4];
    DLTensor x = tensor(signal, (int64_t[]){1, 1, 5});
    DLTensor weight = tensor(difference, (int64_t[]){1, 1, 2});
    DLTensor y = tensor(steps, (int64_t[]){1, 1, 4});
    monokern_conv_params params = {
        .struct_size = sizeof params, .groups = 1, .stride = {1}, .dilation = {1}};

    if (monokern_conv_forward(&params, &x, &weight, NULL, &y) != MONOKERN_OK) {
        fprintf(stderr, "error: %s\n", monokern_last_error());
        return 1;
    }
    printf("%g %g %g %g\n", steps[0], steps[1], steps[2], steps[3]);
    return 0;
}
