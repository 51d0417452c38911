// Replaces operator new in the tools. A large Job is millions of small objects, and mimalloc puts them on huge pages:
// the time goes to page faults otherwise. mimalloc's own replacement aborts without asking the new-handler.
#include <mimalloc.h>

#include <cstddef>
#include <new>

namespace {

template <typename Allocate>
void* AllocateOrHandle(Allocate allocate) {
  while (true) {
    if (void* memory = allocate()) return memory;
    const std::new_handler handler = std::get_new_handler();
    if (handler == nullptr) throw std::bad_alloc();
    handler();
  }
}

}  // namespace

// The standard library defines the array and nothrow forms in terms of these.
void* operator new(std::size_t size) {
  return AllocateOrHandle([=] { return mi_malloc(size); });
}
void* operator new(std::size_t size, std::align_val_t alignment) {
  return AllocateOrHandle([=] { return mi_malloc_aligned(size, static_cast<std::size_t>(alignment)); });
}
void operator delete(void* memory) noexcept { mi_free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { mi_free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { mi_free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept { mi_free(memory); }
