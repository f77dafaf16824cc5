// Choosing among the compiled copies of a kernel. A kernel is declared `template <Isa>`, and the
// copy of its source built for each instruction set instantiates it for that set alone.
#pragma once

namespace tilesplat {

enum class Isa { plain, avx2, avx512, neon };

}  // namespace tilesplat

#if defined(TS_X86)
#define TS_KERNEL(kernel, isa)                 \
  ((isa) == Isa::avx512 ? &kernel<Isa::avx512> \
   : (isa) == Isa::avx2 ? &kernel<Isa::avx2>   \
                        : &kernel<Isa::plain>)
#elif defined(TS_ARM)
#define TS_KERNEL(kernel, isa) ((isa) == Isa::neon ? &kernel<Isa::neon> : &kernel<Isa::plain>)
#else
#define TS_KERNEL(kernel, isa) (&kernel<Isa::plain>)
#endif
