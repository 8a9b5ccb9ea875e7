/* Stands in for libcuda.so.1 on a Xavier with JetPack 4: CUDA 10.2, and sm_72. It has only the calls that ask. */

enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };

int cuInit(unsigned flags) { return flags != 0; }

int cuDriverGetVersion(int *version) {
    *version = 10020;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == COMPUTE_CAPABILITY_MAJOR ? 7 : attribute == COMPUTE_CAPABILITY_MINOR ? 2 : 8;
    return device;
}
