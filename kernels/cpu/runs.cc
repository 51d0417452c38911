#include "kernels/cpu/runs.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "kernels/cpu/bag_terms.h"
#include "kernels/cpu/targets.h"
#include "kernels/rules.h"

namespace preflight::kernels::cpu {
namespace {

// Slabs are sorted together up to about this many ids, which stay in the second-level cache.
constexpr int64_t kIdsInGroup = 8192;
constexpr int kMostDigitBits = 11;

int BitsFor(int64_t count) { return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(count, 1) - 1)); }

// A stable radix sort by the bits [low, low + bits). Returns whichever of the two arrays has the result.
template <typename Word>
Word* Sort(Word* words, Word* spare, int64_t count, int low, int bits, Workers& workers) {
  constexpr int64_t kMostForComparisons = 96;
  if (count <= kMostForComparisons) {
    std::sort(words, words + count);
    return words;
  }
  const int passes = (bits + kMostDigitBits - 1) / kMostDigitBits;
  const int digit_bits = passes == 0 ? 0 : (bits + passes - 1) / passes;
  const size_t digits = size_t{1} << digit_bits;
  const int64_t pieces = workers.PiecesFor(count * sizeof(Word), 1);
  std::vector<int64_t> places(pieces * digits);
  for (int shift = low; shift < low + bits; shift += digit_bits, std::swap(words, spare)) {
    const auto for_each_word = [&](const auto& visit) {
      workers.All(pieces, [&](int64_t piece) {
        int64_t* own = places.data() + (piece * digits);
        const Word* end = words + Workers::Cut(count, piece + 1, pieces);
        const int by = shift;
        const size_t mask = digits - 1;
        for (const Word* word = words + Workers::Cut(count, piece, pieces); word < end; ++word)
          visit(*word, own[static_cast<size_t>(*word >> by) & mask]);
        return true;
      });
    };
    std::ranges::fill(places, 0);
    for_each_word([](Word /*word*/, int64_t& place) { ++place; });
    int64_t next = 0;
    for (size_t digit = 0; digit < digits; ++digit) {
      for (int64_t piece = 0; piece < pieces; ++piece) next += std::exchange(places[(piece * digits) + digit], next);
    }
    for_each_word([spare](Word word, int64_t& place) { spare[place++] = word; });
  }
  return words;
}

// Whole slabs, whose rows are apart from all others.
struct Group {
  int64_t first = 0;
  int64_t end = 0;
  int64_t first_row = 0;
  int64_t end_row = 0;
};

// Writes the group's runs from `group.first` on, and returns their number, or -1.
// Each word has a row in its high bits, and a position in its low ones.
template <typename Word>
int64_t SortGroup(const Walk& walk, const Group& group, Runs& runs, Workers& workers) {
  const int64_t count = group.end - group.first;
  const int low = BitsFor(count);
  const auto words = Scratch<Word>(2 * count);
  const bool allowed = workers.AllOf(count, 16, [&](int64_t first, int64_t end) {
    return ForEachBatch(walk, group.first + first, group.first + end, [&](int64_t at, int64_t n, const int64_t* rows) {
      const int64_t start = at - group.first;
      const int64_t first_row = group.first_row;
      Word* out = words.get() + start;
      for (int64_t i = 0; i < n; ++i) out[i] = (static_cast<Word>(rows[i] - first_row) << low) | (start + i);
    });
  });
  if (!allowed) return -1;
  const Word* sorted =
      Sort(words.get(), words.get() + count, count, low, BitsFor(group.end_row - group.first_row), workers);
  const int64_t first = group.first;
  const int64_t first_row = group.first_row;
  int64_t* rows = runs.rows.get() + first;
  int64_t* starts = runs.starts.get() + first;
  int64_t* sources = runs.sources.get() + first;
  int64_t found = 0;
  for (int64_t i = 0, previous = -1; i < count; ++i) {
    const int64_t row = first_row + static_cast<int64_t>(sorted[i] >> low);
    sources[i] = first + static_cast<int64_t>(sorted[i] & ((Word{1} << low) - 1));
    rows[found] = row;
    starts[found] = first + i;
    found += row != previous ? 1 : 0;
    previous = row;
  }
  return found;
}

int64_t SortGroup(const Walk& walk, int64_t first, int64_t end, Runs& runs, Workers& workers) {
  const Group group = {first, end, walk.PlaceOf(first).base, end == walk.ids ? walk.rows : walk.PlaceOf(end).base};
  const bool narrow = BitsFor(end - first) + BitsFor(group.end_row - group.first_row) < 64;
  return narrow ? SortGroup<uint64_t>(walk, group, runs, workers) : SortGroup<__uint128_t>(walk, group, runs, workers);
}

void PointToBags(const Lookup& lookup, int64_t ids, Runs& runs) {
  const BagTerms terms(lookup);
  if (terms.scales) runs.scales = Scratch<double>(ids);
  for (int64_t i = 0; i < ids; ++i) {
    if (terms.scales) runs.scales[i] = terms.scales[runs.sources[i]];
    runs.sources[i] = terms.bags[runs.sources[i]];
  }
}

}  // namespace

std::optional<Runs> Runs::Find(const Lookup& lookup, const Walk& walk, Workers& workers) {
  Runs runs = {.rows = Scratch<int64_t>(walk.ids),
               .starts = Scratch<int64_t>(walk.ids + 1),
               .sources = Scratch<int64_t>(walk.ids)};
  const int64_t size = std::max<int64_t>(kIdsInGroup / walk.slab_ids, 1) * walk.slab_ids;
  std::vector<int64_t> found((walk.ids + size - 1) / size);
  Workers alone(1);
  const bool allowed = workers.AllOf(std::ssize(found), std::min(size, walk.ids) * 64, [&](int64_t first, int64_t end) {
    for (int64_t group = first; group < end; ++group) {
      const int64_t end_id = std::min((group + 1) * size, walk.ids);
      found[group] = SortGroup(walk, group * size, end_id, runs, found.size() == 1 ? workers : alone);
      if (found[group] < 0) return false;
    }
    return true;
  });
  if (!allowed) return std::nullopt;
  for (int64_t group = 0; group < std::ssize(found); runs.count += found[group++]) {
    if (runs.count == group * size) continue;
    std::copy_n(&runs.rows[group * size], found[group], &runs.rows[runs.count]);
    std::copy_n(&runs.starts[group * size], found[group], &runs.starts[runs.count]);
  }
  runs.starts[runs.count] = walk.ids;
  if (IsBag(lookup.op)) PointToBags(lookup, walk.ids, runs);
  return runs;
}

RowSums Runs::Sums(const Call& call, const Walk& walk, const void* grad) const {
  return {.dtype = call.lookup.input.dtype,
          .width = walk.width,
          .source = grad,
          .source_pitch = walk.width,
          .rows = sources.get(),
          .starts = starts.get(),
          .scales = scales.get(),
          .out = call.values,
          .out_pitch = walk.width};
}

}  // namespace preflight::kernels::cpu
