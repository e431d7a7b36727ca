#include "neighbour.h"

#include <assert.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuCtxGetCurrent(void **context);
int cuMemAlloc_v2(void **device, size_t bytes);
int cuMemcpyHtoD_v2(void *device, const void *host, size_t bytes);
int cuMemcpyDtoH_v2(void *host, const void *device, size_t bytes);

static void *context;

void *neighbour_upload(const void *host, size_t bytes) {
    if (!context) {
        assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    }
    void *device;
    assert(!cuMemAlloc_v2(&device, bytes) && !cuMemcpyHtoD_v2(device, host, bytes));
    return device;
}

void neighbour_download(void *host, const void *device, size_t bytes) {
    void *current;
    assert(!cuCtxGetCurrent(&current) && current == context);
    assert(!cuMemcpyDtoH_v2(host, device, bytes));
}
