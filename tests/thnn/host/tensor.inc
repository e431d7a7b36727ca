/* Tensors with Torch7's layout and its rules for resizing. None is ever freed. */

typedef struct {
  real *data;
  ptrdiff_t size;
  int refcount;
  char flag;
  void *allocator, *allocatorContext, *view;
} Storage;

typedef struct {
  long *size, *stride;
  int nDimension;
  Storage *storage;
  ptrdiff_t storageOffset;
  int refcount;
  char flag;
} Tensor;

Tensor *TH(new)(void) { return calloc(1, sizeof(Tensor)); }

/* The memory always moves, and the old is spoilt, so that a stale pointer shows. */
static void TH(grow)(Storage *storage, ptrdiff_t size) {
  REQUIRE(storage->flag & RESIZABLE, "this storage is not resizable");
  real *data = malloc(size * sizeof(real));
  REQUIRE(data, "not enough memory");
  for (ptrdiff_t i = 0; i < size; i++) data[i] = i < storage->size ? storage->data[i] : 1e30;
  for (ptrdiff_t i = 0; i < storage->size; i++) storage->data[i] = 1e30;
  storage->data = data;
  storage->size = size;
}

/* A tensor that has the shape keeps its strides. The shape changes even if growing then fails. */
static void TH(reshape)(Tensor *tensor, int rank, const long *size) {
  int same = rank == tensor->nDimension;
  for (int axis = 0; same && axis < rank; axis++) same = size[axis] == tensor->size[axis];
  if (same) return;

  tensor->nDimension = rank;
  if (rank == 0) return;
  tensor->size = realloc(tensor->size, rank * sizeof(long));
  tensor->stride = realloc(tensor->stride, rank * sizeof(long));
  ptrdiff_t count = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor->size[axis] = size[axis];
    tensor->stride[axis] = count;
    count *= size[axis];
  }
  if (!tensor->storage) {
    tensor->storage = calloc(1, sizeof(Storage));
    tensor->storage->flag = RESIZABLE;
  }
  ptrdiff_t end = tensor->storageOffset + count;
  if (end > tensor->storage->size) TH(grow)(tensor->storage, end);
}

void TH(resize4d)(Tensor *tensor, long a, long b, long c, long d) {
  long size[] = {a, b, c, d};
  int rank = 0;
  while (rank < 4 && size[rank] > 0) rank++;
  TH(reshape)(tensor, rank, size);
}

void TH(resize3d)(Tensor *tensor, long a, long b, long c) { TH(resize4d)(tensor, a, b, c, 0); }
void TH(resize2d)(Tensor *tensor, long a, long b) { TH(resize4d)(tensor, a, b, 0, 0); }

void TH(resizeAs)(Tensor *tensor, Tensor *like) {
  TH(reshape)(tensor, like->nDimension, like->size);
}

static long TH(count)(const Tensor *tensor) {
  long count = tensor->nDimension > 0;
  for (int axis = 0; axis < tensor->nDimension; axis++) count *= tensor->size[axis];
  return count;
}

/* The element that comes at `index` in row-major order. */
static real *TH(at)(const Tensor *tensor, long index) {
  REQUIRE(index < TH(count)(tensor), "index out of range");
  real *element = tensor->storage->data + tensor->storageOffset;
  for (int axis = tensor->nDimension - 1; axis >= 0; axis--) {
    element += index % tensor->size[axis] * tensor->stride[axis];
    index /= tensor->size[axis];
  }
  return element;
}
