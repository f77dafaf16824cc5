// Between a Gaussian and its row of values.
#pragma once

#include "grid.h"

namespace tilesplat::video {

// An opacity is held as x / (kOpacityKnee + |x|) of its logit x: finest where the sigmoid is steep.
constexpr float kOpacityKnee = 3, kLargestLogit = 15, kLargestOpacityValue = 0.875f;
constexpr float kLargestLogScale = 40;
constexpr float kThinnest = 10;  // an axis that is e^10 times shorter than the longest looks flat
constexpr float kSteepestTurn = 3;  // beyond this, another form of the ellipsoid is chosen

TS_INLINE int fixed(float value) {
  return int(clamp(value, float(-kLargestValue), float(kLargestValue)));
}

// Triples are held along (7, 7, 7), (9, 0, -9) and (5, -10, 5), which are about equally long.
TS_INLINE void decorrelate(const float* triple, float per_step, int* values) {
  const float a = triple[0], b = triple[1], c = triple[2];
  values[0] = fixed((a + b + c) * per_step * (1.f / 21));
  values[1] = fixed((a - c) * per_step * (1.f / 18));
  values[2] = fixed((a + c - b - b) * per_step * (1.f / 30));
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

  TS_INLINE int third() const { return 3 - first - second; }
  TS_INLINE u8 packed() const { return u8(first | second << 2 | half_turn << 4); }
};

TS_INLINE Form longest_first(const float* s) {
  const int first = s[0] >= s[1] && s[0] >= s[2] ? 0 : s[1] >= s[2] ? 1 : 2;
  const int a = first == 0, b = first == 2 ? 1 : 2;
  return {first, s[a] >= s[b] ? a : b, -1};
}

// The rotation as x, y and z over w. Chooses the half turn anew if it has to.
TS_INLINE void turn_of(const float* quat, Form& form, float* turn) {
  // The axes are reordered by the quaternion (1, b, c, d), whose products are exact.
  const int order = 3 * form.first + form.second;
  const float b = float((0b000100100 >> order & 1) - (order == 6));
  const float c = float((0b010100000 >> order & 1) - (order == 6));
  const float d = float((0b000101000 >> order & 1) - (order == 6));
  const float w = quat[0], x = quat[1], y = quat[2], z = quat[3];
  const float q[4] = {w - x * b - y * c - z * d, x + w * b + y * d - z * c,
                      y + w * c - x * d + z * b, z + w * d + x * c - y * b};
  const float largest = max(max(abs(q[0]), abs(q[1])), max(abs(q[2]), abs(q[3])));
  int h = form.half_turn;
  if (h < 0 || abs(q[h]) * kSteepestTurn < largest) {
    h = 3 - (abs(q[2]) == largest);
    h = abs(q[1]) == largest ? 1 : h;
    form.half_turn = h = abs(q[0]) == largest ? 0 : h;
  }
  const float per_w = over(1, q[h]);
  TS_UNROLL
  for (int i = 1; i < 4; ++i) {  // q times the conjugate of i, j or k
    const bool negated = h && (i == h || i == h % 3 + 1);
    turn[i - 1] = q[h ^ i] * (negated ? -per_w : per_w);
  }
}

// Writes a row's values. `add` tallies what could not be held.
template <class Add>
TS_INLINE void load_row(const Frame& frame, i64 row, int triples, int* __restrict values, Add add) {
  const i64 index = frame.order[row];
  const float *mean = frame.means + 3 * index, *quat = frame.quats + 4 * index;
  const float *sh = frame.sh + 3 * triples * index, logit = frame.logits[index];
  const Steps& per = frame.inverse_steps;
  float logs[3], size = 0;
  for (int axis = 0; axis < 3; ++axis) logs[axis] = frame.log_scales[3 * index + axis];
  for (int i = 0; i < 4; ++i) size += abs(quat[i]);
  int sound = (logit == logit) & (size > 1e-18f) & (size < 1e18f);
  for (int i = 0; i < 3; ++i) sound &= int(is_finite(mean[i])) & (logs[i] < 3e38f);
  for (int i = 0; i < 3 * triples; ++i) sound &= abs(sh[i]) < 1e30f;
  if (!sound) {  // it keeps its place, so that the others keep theirs, and cannot be seen
    for (int c = 0; c < kColor + 3 * triples; ++c) values[c] = 0;
    values[kOpacity] = fixed(-kLargestOpacityValue * per.opacity);
    if (frame.age == 0) frame.forms[row] = Form{0, 1, 0}.packed();
    return add(kNotFinite, 1);
  }

  for (int axis = 0; axis < 3; ++axis) {
    int move = 0;
    if (frame.age > 0) {  // one that is still in its voxel costs nothing
      const int now = coordinate_of(frame, mean[axis], axis);
      const int voxel = voxel_in(frame.keys[row], axis);
      move = voxel_of(now) == voxel ? 0 : now - coordinate_of_voxel(voxel);
      if (magnitude(move) > kLargestValue) add(kTooFar, 1), move = 0;
    }
    values[kMove + axis] = move;
  }

  const int kept = frame.age > 0 ? frame.forms[row] : 0;
  Form form = frame.age > 0 ? Form{kept & 3, kept >> 2 & 3, kept >> 4} : longest_first(logs);
  float turn[3], scales[3] = {logs[form.first], logs[form.second], logs[form.third()]};
  turn_of(quat, form, turn);
  frame.forms[row] = form.packed();
  const float longest =
      clamp(max(max(logs[0], logs[1]), logs[2]), -kLargestLogScale, kLargestLogScale);
  for (float& scale : scales) scale = clamp(scale, longest - kThinnest, longest);
  decorrelate(scales, per.scale, values + kScale);
  // A ball has no rotation to speak of.
  const bool round = (longest - min(min(scales[0], scales[1]), scales[2])) * per.scale < 256;
  for (int i = 0; i < 3; ++i) values[kTurn + i] = round ? 0 : fixed(turn[i] * per.turn);

  const float bounded = clamp(logit, -kLargestLogit, kLargestLogit);
  values[kOpacity] = fixed(over(bounded, kOpacityKnee + abs(bounded)) * per.opacity);
  for (int k = 0; k < triples; ++k) decorrelate(sh + 3 * k, per.colors[k], values + kColor + 3 * k);
}

TS_INLINE void store_row(const Frame& frame, i64 row, int triples, const int* __restrict values) {
  const Steps& steps = frame.steps;
  const u64 key = frame.keys[row];
  float* __restrict mean = frame.means + 3 * row, * __restrict quat = frame.quats + 4 * row;
  float* __restrict sh = frame.sh + 3 * triples * row;
  quat[0] = 1;
  TS_UNROLL
  for (int i = 0; i < 3; ++i) {
    mean[i] = position_of(frame, plus(coordinate_of_voxel(voxel_in(key, i)), values[kMove + i]), i);
    quat[1 + i] = float(values[kTurn + i]) * steps.turn;
  }
  const float bounded =
      clamp(float(values[kOpacity]) * steps.opacity, -kLargestOpacityValue, kLargestOpacityValue);
  frame.logits[row] = over(kOpacityKnee * bounded, 1 - abs(bounded));
  correlate(values + kScale, steps.scale, frame.log_scales + 3 * row);
  for (int k = 0; k < triples; ++k) correlate(values + kColor + 3 * k, steps.colors[k], sh + 3 * k);
}

}  // namespace tilesplat::video
