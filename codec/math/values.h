// Converts between a Gaussian and its row of values.
#pragma once

#include "grid.h"

namespace tilesplat::video {

// An opacity is held as x / (kOpacityKnee + |x|) of its logit x: finest where the sigmoid is steep.
constexpr float kOpacityKnee = 3, kLargestLogit = 15, kLargestOpacityValue = 0.875f;
constexpr float kLargestLogScale = 40;
constexpr float kThinnest = 10;  // an axis that is e^10 times shorter than the longest looks flat
constexpr float kSteepestTurn = 3;  // beyond this, another form of the ellipsoid is chosen
constexpr float kRound = 256;       // axes that differ by less, a third of a step, need no rotation

TS_INLINE int fixed(float value) {
  return int(within(value, float(-kLargestValue), float(kLargestValue)));
}

// Triples are stored along the axes (7, 7, 7), (9, 0, -9) and (5, -10, 5), which are about equally
// long.
TS_INLINE Vec3<int> decorrelated(float a, float b, float c, float per_step) {
  return {fixed((a + b + c) * per_step * (1.f / 21)), fixed((a - c) * per_step * (1.f / 18)),
          fixed((a + c - b - b) * per_step * (1.f / 30))};
}

TS_INLINE void correlate(const int* values, float step, float* triple) {
  const int mean = times(values[0], 7), slope = times(values[1], 9), bend = times(values[2], 5);
  triple[0] = float(plus(plus(mean, bend), slope)) * step;
  triple[1] = float(minus(mean, times(bend, 2))) * step;
  triple[2] = float(minus(plus(mean, bend), slope)) * step;
}

// An ellipsoid can be written in 24 forms: with its axes in six orders, and four half turns of
// each. A key frame takes the longest axis first and the least rotation. Later frames keep to that
// form, so that their values go on smoothly.
struct Form {
  int first, second, half_turn;

  TS_INLINE constexpr int packed() const { return first | second << 2 | half_turn << 4; }
};

TS_INLINE float pick(int index, float a, float b, float c, float d = 0) {
  return either(index & 2, either(index & 1, d, c), either(index & 1, b, a));
}

TS_INLINE Form longest_first(float x, float y, float z) {
  const int first = either((x >= y) & (x >= z), 0, 2 - (y >= z));
  const bool earlier = pick(first, y, x, x) >= pick(first, z, z, y);
  return {first, either(earlier, int(first == 0), 2 - (first == 2)), 0};
}

// The rotation as x, y and z over w. Chooses the half turn anew if `steepest` would be passed.
TS_INLINE Vec3<float> turn_of(float w, float x, float y, float z, float steepest, Form& form) {
  // The axes are reordered by the quaternion (1, b, c, d), whose products are exact.
  const int order = 3 * form.first + form.second, back = order == 6;
  const float b = float((0b00100100 >> order & 1) - back);
  const float c = float((0b10100000 >> order & 1) - back);
  const float d = float((0b00101000 >> order & 1) - back);
  const float q0 = w - x * b - y * c - z * d, q1 = x + w * b + y * d - z * c;
  const float q2 = y + w * c - x * d + z * b, q3 = z + w * d + x * c - y * b;
  const float largest = most(most(abs(q0), abs(q1)), most(abs(q2), abs(q3)));
  const int best =
      either(abs(q0) == largest, 0, either(abs(q1) == largest, 1, 3 - (abs(q2) == largest)));
  const bool steep = abs(pick(form.half_turn, q0, q1, q2, q3)) * steepest < largest;
  const int h = form.half_turn = either(steep, best, form.half_turn);
  const Vec3<float> v = {pick(h, q1, -q0, q3, -q2), pick(h, q2, -q3, -q0, q1),
                         pick(h, q3, q2, -q1, -q0)};
  return v * over(1, pick(h, q0, q1, q2, q3));
}

// The shapes and places of some Gaussians, a lane each, beside their values.
template <int Lanes>
struct Shapes {
  float means[3][Lanes], quats[4][Lanes], logs[3][Lanes], logits[Lanes];
  u32 key_lows[Lanes], key_highs[Lanes];
  int values[kColor][Lanes];
};

template <int Lanes, bool Key>
TS_INLINE void find_values(const Frame& frame, Shapes<Lanes>& __restrict s, int* __restrict forms,
                           int* __restrict faults) {
  const Steps& per = frame.inverse_steps;
  TS_EACH_LANE(c) {
    const float w = s.quats[0][c], x = s.quats[1][c], y = s.quats[2][c], z = s.quats[3][c];
    const float size = abs(w) + abs(x) + abs(y) + abs(z), logit = s.logits[c];
    int sound = (logit == logit) & (size > 1e-18f) & (size < 1e18f), farthest = 0;
    TS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      sound &= int(is_finite(s.means[axis][c])) & (s.logs[axis][c] < 3e38f);
      int move = 0;
      if (!Key) {  // one that is still in its voxel costs nothing
        const int now = coordinate_of(frame, s.means[axis][c], axis);
        const int voxel = voxel_in({s.key_lows[c], s.key_highs[c]}, axis);
        move = either(voxel_of(now) == voxel, 0, now - coordinate_of_voxel(voxel));
      }
      s.values[kMove + axis][c] = move;
      farthest = most(farthest, magnitude(move));
    }
    faults[c] = either(sound, either(farthest > kLargestValue, kTooFar, 0), kNotFinite);

    const float l0 = s.logs[0][c], l1 = s.logs[1][c], l2 = s.logs[2][c];
    Form form =
        Key ? longest_first(l0, l1, l2) : Form{forms[c] & 3, forms[c] >> 2 & 3, forms[c] >> 4};
    const Vec3<float> turn = turn_of(w, x, y, z, Key ? 1 : kSteepestTurn, form);
    forms[c] = form.packed();
    const float longest = within(most(most(l0, l1), l2), -kLargestLogScale, kLargestLogScale);
    const auto scale = [=](int axis) {
      return within(pick(axis, l0, l1, l2), longest - kThinnest, longest);
    };
    const float a = scale(form.first), b = scale(form.second),
                d = scale(3 - form.first - form.second);
    const Vec3<int> scales = decorrelated(a, b, d, per.scale);
    const bool round = (longest - least(least(a, b), d)) * per.scale < kRound;
    const float bounded = within(logit, -kLargestLogit, kLargestLogit);
    s.values[kTurn][c] = either(round, 0, fixed(turn.x * per.turn));
    s.values[kTurn + 1][c] = either(round, 0, fixed(turn.y * per.turn));
    s.values[kTurn + 2][c] = either(round, 0, fixed(turn.z * per.turn));
    s.values[kOpacity][c] = fixed(over(bounded, kOpacityKnee + abs(bounded)) * per.opacity);
    s.values[kScale][c] = scales.x, s.values[kScale + 1][c] = scales.y;
    s.values[kScale + 2][c] = scales.z;
  }
}

// Finds the values before kColor, of `count` rows from `first` on.
template <int Lanes>
TS_INLINE void load_shapes(const Frame& frame, i64 first, int count, Shapes<Lanes>& s, int* forms,
                           int* faults) {
  for (int c = 0; c < Lanes; ++c) {
    const i64 row = first + least(c, count - 1), index = frame.order[row];
    TS_UNROLL
    for (int i = 0; i < 3; ++i) {
      s.means[i][c] = frame.means[3 * index + i];
      s.logs[i][c] = frame.log_scales[3 * index + i];
    }
    TS_UNROLL
    for (int i = 0; i < 4; ++i) s.quats[i][c] = frame.quats[4 * index + i];
    s.logits[c] = frame.logits[index];
    if (frame.age == 0) continue;
    s.key_lows[c] = u32(frame.keys[row]), s.key_highs[c] = u32(frame.keys[row] >> 32);
    forms[c] = frame.forms[row];
  }
  if (frame.age == 0) {
    find_values<Lanes, true>(frame, s, forms, faults);
  } else {
    find_values<Lanes, false>(frame, s, forms, faults);
  }
}

TS_INLINE bool is_sound_color(float coefficient) { return abs(coefficient) < 1e30f; }

// An invalid Gaussian is made invisible, but keeps its row so that the others keep theirs.
constexpr int kHiddenForm = Form{0, 1, 0}.packed();
TS_INLINE int hidden_value(const Frame& frame, int channel) {
  return channel == kOpacity ? fixed(-kLargestOpacityValue * frame.inverse_steps.opacity) : 0;
}

// Writes all but the colours of the Gaussians of `count` rows from `first` on.
template <int Lanes>
TS_INLINE void store_shapes(const Frame& frame, i64 first, int count,
                            const int* __restrict values) {
  const Steps& steps = frame.steps;
  Shapes<Lanes> s;
  for (int c = 0; c < Lanes; ++c) {
    const int row = least(c, count - 1);
    const u64 key = frame.keys[first + row];
    s.key_lows[c] = u32(key), s.key_highs[c] = u32(key >> 32);
    TS_UNROLL
    for (int i = 0; i < 3; ++i) s.values[kMove + i][c] = values[row * frame.stride() + kMove + i];
    s.values[kOpacity][c] = values[row * frame.stride() + kOpacity];
  }
  TS_EACH_LANE(c) {
    TS_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const int voxel = coordinate_of_voxel(voxel_in({s.key_lows[c], s.key_highs[c]}, axis));
      s.means[axis][c] = position_of(frame, plus(voxel, s.values[kMove + axis][c]), axis);
    }
    const float value = float(s.values[kOpacity][c]) * steps.opacity;
    const float bounded = within(value, -kLargestOpacityValue, kLargestOpacityValue);
    s.logits[c] = over(kOpacityKnee * bounded, 1 - abs(bounded));
  }
  for (int c = 0; c < count; ++c, values += frame.stride()) {
    const i64 row = first + c;
    float* __restrict quat = frame.quats + 4 * row;
    quat[0] = 1;
    TS_UNROLL
    for (int i = 0; i < 3; ++i) {
      frame.means[3 * row + i] = s.means[i][c];
      quat[1 + i] = float(values[kTurn + i]) * steps.turn;
    }
    frame.logits[row] = s.logits[c];
    correlate(values + kScale, steps.scale, frame.log_scales + 3 * row);
  }
}

}  // namespace tilesplat::video
