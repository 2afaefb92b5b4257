// The instructions that take more than an expression. It is compiled after ptx.h.
namespace softgpu {

f32 flushed(f32 value) { return BITS_f32(value) & 0x7f800000 ? value : AS_f32(BITS_f32(value) & 0x80000000); }

int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }

u64 reversed_bits(u64 value) {
  u64 result = 0;
  for (int n = 0; n < 64; n++) result |= (value >> n & 1) << (63 - n);
  return result;
}

u32 nth_set_bit(u32 mask, u32 base, int offset) {
  if (offset == 0) return mask >> base & 1 ? base : -1;
  int left = __builtin_abs(offset);
  for (u32 n = base; n < 32; n += offset > 0 ? 1 : -1)
    if (mask >> n & 1 && --left == 0) return n;
  return -1;
}

u32 looked_up(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

u32 permuted_bytes(u32 low, u32 high, u32 selectors) {
  u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int n = 0; n < 4; n++) {
    u32 selector = selectors >> 4 * n;
    s8 byte = bytes >> 8 * (selector & 7);
    result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * n;  // the fourth bit asks for the byte's sign
  }
  return result;
}

u64 extracted_field(u64 value, u8 start, u8 length, int width, bool is_signed) {
  int end = start + length < width ? start + length : width;
  u64 sign = is_signed && length ? value >> (end - 1) & 1 : 0, result = 0;
  for (int n = 0; n < width; n++) result |= (start + n < end ? value >> (start + n) & 1 : sign) << n;
  return result;
}

u64 inserted_field(u64 field, u64 into, u8 start, u8 length, int width) {
  for (int n = 0; n < length && start + n < width; n++)
    into = (into & ~(1ull << (start + n))) | (field >> n & 1) << (start + n);
  return into;
}

u32 shuffle(Shuffle mode, u32 value, u32 lane, u32 segments, u32 mask, bool& in_range) {
  int own = LANE, by = lane & 31, segment_bits = segments >> 8 & 31;
  int first = own & segment_bits, bound = first | (segments & 31 & ~segment_bits);
  int source = mode == UP ? own - by : mode == DOWN ? own + by : mode == BFLY ? own ^ by : first | (by & ~segment_bits);
  in_range = mode == UP ? source >= bound : source <= bound;
  u32 present = exchange(value, mask);
  if (!in_range) return value;
  return present >> source & 1 ? offers[source] : 0xffffdead;  // undefined on a GPU, and NaN as a float
}

static u32 lanes_that_offered(u64 value, u32 present) {
  u32 lanes = 0;
  for (int n = 0; n < 32; n++) lanes |= (u32)(offers[n] == value) << n;
  return lanes & present;
}

u32 ballot(bool vote, u32 mask) { return lanes_that_offered(true, exchange(vote, mask)); }

u32 match_any(u64 value, u32 mask, bool& all_agree) {
  u32 present = exchange(value, mask), same = lanes_that_offered(value, present);
  all_agree = same == present;
  return same;
}

u32 match_all(u64 value, u32 mask, bool& all_agree) {
  u32 same = match_any(value, mask, all_agree);
  return all_agree ? same : 0;
}

u32 reduce(Reduction operation, s64 value, u32 mask) {
  u32 others = exchange(value, mask) & ~(1u << LANE);
  for (; others; others &= others - 1) {
    s64 other = offers[__builtin_ctz(others)];
    switch (operation) {
      case ADD: value += other; break;
      case MIN: value = other < value ? other : value; break;
      case MAX: value = other > value ? other : value; break;
      case AND: value &= other; break;
      case OR: value |= other; break;
      case XOR: value ^= other; break;
    }
  }
  return value;
}

// A GPU may give any of the lanes that are at this line. This gives all that get here before they wait for anything.
u32 active_lanes(u32 line) { return lanes_that_offered(line, exchange(line, 0)); }

}  // namespace softgpu
