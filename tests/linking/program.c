/* Runs PReLU on the CPU, and then on a GPU: with -DNEIGHBOUR on memory that another user of libcuda
 * owns, and otherwise to see it refused for want of a driver. */
#include <assert.h>
#include <stdint.h>
#include <string.h>

#include "neighbour.h"

enum { CPU = 1, CUDA = 2, DEVICE_ERROR = 4 };

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

int32_t monokern_prelu_forward(const DLTensor *x, const DLTensor *weight, const DLTensor *y);
const char *monokern_last_error(void);

static int prelu_in_place(int device, void *x, void *slope) {
    int64_t two = 2, one = 1;
    DLTensor data = {x, device, 0, 1, 2, 32, 1, &two}, weight = {slope, device, 0, 1, 2, 32, 1, &one};
    return monokern_prelu_forward(&data, &weight, &data);
}

int main(void) {
    float x[] = {-8, 3}, slope = 0.5;
    assert(prelu_in_place(CPU, x, &slope) == 0 && x[0] == -4 && x[1] == 3);
#ifdef NEIGHBOUR
    void *on_gpu = neighbour_upload(x, sizeof x);
    assert(prelu_in_place(CUDA, on_gpu, neighbour_upload(&slope, sizeof slope)) == 0);
    neighbour_download(x, on_gpu, sizeof x);
    assert(x[0] == -2 && x[1] == 3);
#else
    assert(prelu_in_place(CUDA, x, &slope) == DEVICE_ERROR);
    assert(strstr(monokern_last_error(), "cannot load the CUDA driver"));
#endif
}
