// What a translated kernel may use. It includes no header, since hundreds of kernels are compiled in a run of the tests.
namespace softgpu {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using u128 = unsigned __int128;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using s128 = __int128;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f16 = _Float16;
using f32 = float;
using f64 = double;
using pred = bool;

#define AS_f16(bits) __builtin_bit_cast(f16, (u16)(bits))
#define AS_f32(bits) __builtin_bit_cast(f32, (u32)(bits))
#define AS_f64(bits) __builtin_bit_cast(f64, (u64)(bits))
#define BITS_f16(value) __builtin_bit_cast(u16, (f16)(value))
#define BITS_f32(value) __builtin_bit_cast(u32, (f32)(value))
#define BITS_f64(value) __builtin_bit_cast(u64, (f64)(value))

// Values of the processor's MXCSR register. The compiler moves no arithmetic across a PIN of its operand or result.
enum : u32 { NEAREST = 0x1f80, DOWNWARD = 0x3f80, UPWARD = 0x5f80, TOWARD_ZERO = 0x7f80, FLUSH = 0x8040 };
#define SET_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#define PIN(value) asm volatile("" : "+rm"(value))

// The nearest value of a whole type, and 0 for NaN.
template <class T, class Source>
static T clamped(Source value) {
  constexpr T lowest = T(-1) < 0 ? T(1ull << (8 * sizeof(T) - 1)) : 0, highest = ~lowest;
  using Wide = decltype(value + s128());
  return value != value ? 0 : Wide(value) <= Wide(lowest) ? lowest : Wide(value) >= Wide(highest) ? highest : T(value);
}

// NaN loses to a number, and -0 is less than +0.
template <class T>
static T least(T a, T b) {
  return a < b || b != b || (a == b && __builtin_signbit((f64)a)) ? a : b;
}

// operations.cpp
f32 flushed(f32 value);
int highest_bit(u64 value);
u64 reversed_bits(u64 value);
u32 nth_set_bit(u32 mask, u32 base, int offset);
u32 looked_up(u32 a, u32 b, u32 c, u32 table);
u32 permuted_bytes(u32 low, u32 high, u32 selectors);
u64 extracted_field(u64 value, u8 start, u8 length, int width, bool is_signed);
u64 inserted_field(u64 field, u64 into, u8 start, u8 length, int width);

enum Shuffle { UP, DOWN, BFLY, IDX };
enum Reduction { ADD, MIN, MAX, AND, OR, XOR };
u32 shuffle(Shuffle mode, u32 value, u32 lane, u32 segments, u32 mask, bool& in_range);
u32 ballot(bool vote, u32 mask);
u32 match_any(u64 value, u32 mask, bool& all_agree);
u32 match_all(u64 value, u32 mask, bool& all_agree);
u32 reduce(Reduction operation, s64 value, u32 mask);
u32 active_lanes(u32 line);

// scheduler.cpp
struct Dim { u32 x, y, z; };
extern Dim tid, ntid, ctaid, nctaid;
extern u32 thread;  // within its block
#define LANE (thread & 31)
extern u8 shared[];
extern u64 variables;  // the address of the module's global and constant ones

[[noreturn]] void fault(const char* what, u64 detail);
u8* in_global(u64 address, u32 size);
u8* in_shared(u32 offset, u32 size);
u8* in_any(u64 address, u32 size);

// Waits for the block, and gives the number of its threads that voted true.
u32 barrier(bool vote);

// Waits for the lanes of the mask, and gives those that came. `offers` holds their values until the next wait.
u32 exchange(u64 value, u32 mask);
extern u64 offers[32];

}  // namespace softgpu
using namespace softgpu;
