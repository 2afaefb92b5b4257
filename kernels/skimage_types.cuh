// The type of the caller's pixels, and the one that scikit-image would work in.
#ifndef PIXEL_BYTES
#define PIXEL_BYTES 1
#endif

#if PIXEL_BYTES == 1
typedef unsigned char Source;
#elif PIXEL_BYTES == 2
typedef unsigned short Source;
#elif PIXEL_BYTES == 4
typedef float Source;
#else
typedef double Source;
#endif

#if PIXEL_BYTES == 4
typedef float Working;
#else
typedef double Working;
#endif

// Never fused, since the last bit of a pixel or a strength can change a channel or a bin.
__device__ __forceinline__ float times(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double times(double a, double b) { return __dmul_rn(a, b); }
template <class T>
__device__ __forceinline__ T dot(T a, T x, T b, T y) { return times(a, x) + times(b, y); }
