/* Another user of libcuda. Each function exits if the driver fails. */
#include <stddef.h>

void *neighbour_upload(const void *host, size_t bytes);
void neighbour_download(void *host, const void *device, size_t bytes);
