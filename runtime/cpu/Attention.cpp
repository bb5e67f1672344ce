// The KV cache and attention over it. Each query's sums run in one fixed order, so its result does
// not depend on the queries that it shares registers with.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/Attention.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/Floats-inl.h"
#include "runtime/cpu/Prefetch.h"
#include "runtime/formats/Cache.h"
#include "runtime/plan/Positions.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kBlockColumns = kBlockVectors * kLanes;

template <class T>
constexpr bool kHasSteps = std::is_same_v<T, std::int8_t>;

template <class Use>
HWY_INLINE void withCache(const Launch &launch, size_t operand, const Use &use) {
  const CacheLayout layout = launch.cache();
  if (launch.params.element == Element::F32)
    use(layout, launch.operand<float>(operand));
  else if (launch.params.element == Element::I8)
    use(layout, launch.operand<std::int8_t>(operand));
  else
    use(layout, launch.operand<hwy::float16_t>(operand));
}

template <class T>
HWY_INLINE void narrowRow(const float *x, size_t size, T *to) {
  const hn::Rebind<T, decltype(kF32)> d;
  forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
    const Floats values = load(x + i, count);
    const Floats peak = hn::Set(kF32, kHalfPeak);
    if constexpr (std::is_same_v<T, float>)
      hn::StoreU(values, d, to + i);
    else
      hn::StoreU(hn::DemoteTo(d, hn::Clamp(values, hn::Neg(peak), peak)), d, to + i);
  });
}

void append(const Launch &launch, Worker &worker) {
  withCache(launch, launch.cache().kinds(),
            [&]<class T>(const CacheLayout &layout, T *cache) HWY_ATTR {
              const size_t rows = launch.rowCount();
              const size_t padded = roundUp(layout.headSize, kLineBytes);
              auto *floats = worker.scratch<float>(padded);
              std::fill_n(floats, padded, 0.0F);
              T *narrowed = worker.scratch<T>(padded + sizeof(Int8Trailer));
              for (auto [item, end] = worker.share(layout.kvHeads * rows); item < end; ++item) {
                const size_t kvHead = item / rows;
                const BatchRow &row = launch.batch->rows()[item % rows];
                const size_t input = (item % rows * layout.kvHeads + kvHead) * layout.headSize;
                T *head = cache + layout.head(row.sequence, kvHead);
                const auto narrow = [&](size_t operand) HWY_ATTR {
                  const float *x = launch.operand<float>(operand) + input;
                  if constexpr (kHasSteps<T>) {
                    std::copy_n(x, layout.headSize, floats);
                    reinterpret_cast<float *>(head + layout.steps(operand))[row.position] =
                        roundToInt8(floats, padded, narrowed).step;
                  } else {
                    narrowRow(x, layout.headSize, narrowed);
                  }
                };
                narrow(0);
                for (size_t dimension = 0; dimension < layout.headSize; ++dimension)
                  head[layout.key(row.position, dimension)] = narrowed[dimension];
                if (layout.isLatent)
                  continue;
                narrow(1);
                std::copy_n(narrowed, layout.headSize, head + layout.value(row.position));
              }
            });
}

/// sums[q][v] = the sum over k < depth of left[q][k] * (the vector at columns[v] + k * stride).
/// Meanwhile it requests as many elements as it reads from `upcoming`, unless that is null.
template <size_t kQueries, class T>
HWY_INLINE void multiply(const float *const *left, const T *const *columns, size_t stride,
                         size_t depth, const T *upcoming, Floats (&sums)[kQueries][kBlockVectors]) {
  MOE_UNROLLED
  for (size_t i = 0; i < kQueries * kBlockVectors / 2; ++i)
    sums[2 * i / kBlockVectors][2 * i % kBlockVectors] =
        sums[2 * i / kBlockVectors][2 * i % kBlockVectors + 1] = hn::Zero(kF32);
  for (size_t k = 0; k < depth; ++k) {
    if (upcoming)
      prefetchBytes(upcoming + k * kBlockColumns, kBlockColumns * sizeof(T));
    Floats right[kBlockVectors];
    MOE_UNROLLED
    for (size_t v = 0; v < kBlockVectors; ++v)
      right[v] = load(columns[v] + k * stride);
    MOE_UNROLLED
    for (size_t q = 0; q < kQueries; ++q) {
      const Floats factor = hn::Set(kF32, left[q][k]);
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        sums[q][v] = hn::MulAdd(factor, right[v], sums[q][v]);
    }
  }
}

/// Turns `size` scores into weights, in place, with zeros up to `padded`; returns their sum
/// and that of the sink, if there is one.
HWY_INLINE float softmaxWeights(float *scores, size_t size, size_t padded, const float *sink) {
  const float most = std::max(largest(scores, size), sink ? *sink : -INFINITY);
  const Floats peak = hn::Set(kF32, most);
  Floats total = hn::Zero(kF32);
  forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
    const Floats weights =
        hn::IfThenElseZero(hn::FirstN(kF32, count), exponential(load(scores + i) - peak));
    total += weights;
    store(weights, scores + i);
  });
  std::fill(scores + size, scores + padded, 0.0F);
  return hn::ReduceSum(kF32, total) + (sink ? std::exp(*sink - most) : 0);
}

/// Queries that read the same KV head of the same sequence.
struct QueryBlock {
  const float *queries[kBlockRows];
  float *results[kBlockRows];
  float *scores[kBlockRows];
  const float *sinks[kBlockRows];
  /// Each attends to the positions from its start to before its depth.
  size_t starts[kBlockRows], depths[kBlockRows];
};

/// The results over a latent cache. Its values lie as keys do, so a vector is some positions of one
/// dimension.
template <size_t kQueries, class T>
HWY_INLINE void sumLatents(const QueryBlock &block, const CacheLayout &layout, const T *head,
                           size_t depth, const float *totals) {
  for (size_t first = 0; first < layout.valueSize; first += kBlockVectors) {
    Floats sums[kQueries][kBlockVectors];
    MOE_UNROLLED
    for (size_t q = 0; q < kQueries; ++q) {
      MOE_UNROLLED
      for (Floats &sum : sums[q])
        sum = hn::Zero(kF32);
    }
    forVectors(depth, [&](size_t position, size_t count) HWY_ATTR {
      Floats values[kBlockVectors];
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        values[v] =
            load(head + layout.key(position, std::min(first + v, layout.valueSize - 1)), count);
      MOE_UNROLLED
      for (size_t q = 0; q < kQueries; ++q) {
        const Floats shares = load(block.scores[q] + position, count);
        MOE_UNROLLED
        for (size_t v = 0; v < kBlockVectors; ++v)
          sums[q][v] = hn::MulAdd(shares, values[v], sums[q][v]);
      }
    });
    MOE_UNROLLED
    for (size_t q = 0; q < kQueries; ++q) {
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        if (first + v < layout.valueSize)
          block.results[q][first + v] = hn::ReduceSum(kF32, sums[q][v]) / totals[q];
    }
  }
}

template <size_t kQueries, class T>
HWY_NOINLINE void attend(const QueryBlock &block, const CacheLayout &layout, const T *head,
                         float scale, bool cold) {
  const size_t depth = *std::max_element(block.depths, block.depths + kQueries);
  const size_t begin =
      *std::min_element(block.starts, block.starts + kQueries) / kBlockColumns * kBlockColumns;
  const T *columns[kBlockVectors];
  Floats sums[kQueries][kBlockVectors];
  const auto steps = [&](size_t which) {
    return reinterpret_cast<const float *>(head + layout.steps(which));
  };

  for (size_t first = begin; first < depth; first += kBlockColumns) {
    for (size_t v = 0; v < kBlockVectors; ++v)
      columns[v] = head + layout.key(first + v * kLanes);
    const size_t next =
        first + kBlockColumns < depth ? layout.key(first + kBlockColumns) : layout.value(begin);
    multiply(block.queries, columns, kKeyBlock, layout.headSize, cold ? head + next : nullptr,
             sums);
    MOE_UNROLLED
    for (size_t v = 0; v < kBlockVectors; ++v) {
      Floats factors = hn::Set(kF32, scale);
      if constexpr (kHasSteps<T>)
        factors *= load(steps(0) + first + v * kLanes);
      MOE_UNROLLED
      for (size_t q = 0; q < kQueries; ++q)
        store(sums[q][v] * factors, block.scores[q] + first + v * kLanes);
    }
  }

  float totals[kQueries];
  const float *weights[kQueries];
  for (size_t q = 0; q < kQueries; ++q) {
    const size_t start = block.starts[q], size = block.depths[q] - start;
    float *shares = block.scores[q] + start;
    weights[q] = block.scores[q] + begin;
    std::fill(block.scores[q] + begin, shares, 0.0F);
    totals[q] = softmaxWeights(shares, size, depth - start, block.sinks[q]);
    if constexpr (kHasSteps<T>)
      forVectors(size, [&](size_t i, size_t count) HWY_ATTR {
        store(load(shares + i, count) * load(steps(layout.kinds() - 1) + start + i, count),
              shares + i, count);
      });
  }
  if (layout.isLatent) {
    sumLatents<kQueries>(block, layout, head, depth, totals);
    return;
  }

  for (size_t first = 0; first < layout.headSize; first += kBlockColumns) {
    for (size_t v = 0; v < kBlockVectors; ++v)
      columns[v] =
          head + layout.value(begin, std::min(first + v * kLanes, layout.valueStride - kLanes));
    const size_t next = layout.value(begin + kBlockColumns) + first * (depth - begin);
    multiply(weights, columns, layout.valueStride, depth - begin, cold ? head + next : nullptr,
             sums);
    float results[kQueries][kBlockColumns];
    MOE_UNROLLED
    for (size_t q = 0; q < kQueries; ++q) {
      MOE_UNROLLED
      for (size_t v = 0; v < kBlockVectors; ++v)
        store(sums[q][v] * hn::Set(kF32, 1 / totals[q]), results[q] + v * kLanes);
    }
    for (size_t q = 0; q < kQueries; ++q)
      std::copy_n(results[q], std::min(kBlockColumns, layout.headSize - first),
                  block.results[q] + first);
  }
}

void attention(const Launch &launch, Worker &worker) {
  withCache(launch, 1, [&](const CacheLayout &layout, const auto *cache) HWY_ATTR {
    const size_t group = launch.params.heads / layout.kvHeads;
    const size_t queries = launch.rowCount() * group; // Of one KV head.
    const size_t blocks = divideUp(queries, kBlockRows);
    const BatchRow *rows = launch.batch->rows();
    QueryBlock block{};
    for (float *&scores : block.scores)
      scores = worker.scratch<float>(layout.context + kKeyBlock); // Off the same cache sets.

    const auto attendBlock = [&](size_t item) HWY_ATTR {
      const size_t kvHead = item / blocks;
      const size_t end = std::min(queries, (item % blocks + 1) * kBlockRows);
      for (size_t query = item % blocks * kBlockRows; query < end;) {
        const size_t sequence = rows[query / group].sequence;
        size_t count = 0;
        for (; query < end && rows[query / group].sequence == sequence; ++query, ++count) {
          const size_t head = (query / group * layout.kvHeads + kvHead) * group + query % group;
          block.queries[count] = launch.operand<float>(0) + head * layout.headSize;
          block.results[count] = launch.operand<float>(2) + head * layout.valueSize;
          block.sinks[count] =
              launch.params.sinks ? launch.operand<float>(3) + head % launch.params.heads : nullptr;
          block.starts[count] = windowStart(launch.params, rows[query / group].position);
          block.depths[count] = rows[query / group].position + 1;
        }
        withCount<kBlockRows>(count, [&]<size_t kQueries>(hwy::SizeTag<kQueries>) HWY_ATTR {
          attend<kQueries>(block, layout, cache + layout.head(sequence, kvHead),
                           launch.params.scale, launch.phase == Phase::Decode);
        });
      }
    };
    if (launch.phase == Phase::Prefill)
      worker.forEach(layout.kvHeads * blocks, attendBlock);
    else
      for (auto [item, end] = worker.share(layout.kvHeads * blocks); item < end; ++item)
        attendBlock(item);
  });
}

} // namespace
} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace moert::cpu {
MOE_EXPORT_KERNEL(append)
MOE_EXPORT_KERNEL(attention)
} // namespace moert::cpu
#endif
