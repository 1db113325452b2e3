// A lambda of up to three pointers, kept inline so that making one never allocates.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <new>
#include <type_traits>

namespace svc {

template <class... Arguments>
class CallbackOf {
public:
    CallbackOf() = default;
    CallbackOf(const CallbackOf& other) { *this = other; }
    // Word by word, as it was made: a wider load would wait until those stores had reached the cache.
    CallbackOf& operator=(const CallbackOf& other) {  // NOLINT(*-self-assignment, cert-oop54-cpp)
        constexpr size_t word = sizeof(void*);
        invoke_ = other.invoke_;
        std::memmove(&storage_[0], &other.storage_[0], word);
        std::memmove(&storage_[word], &other.storage_[word], word);
        std::memmove(&storage_[2 * word], &other.storage_[2 * word], word);
        return *this;
    }

    template <class Lambda>
        requires(!std::is_same_v<Lambda, CallbackOf> && std::is_invocable_v<const Lambda&, Arguments...>)
    CallbackOf(Lambda lambda) {
        static_assert(sizeof(Lambda) <= sizeof(Storage) && alignof(Lambda) <= alignof(void*),
                      "capture at most three pointers");
        static_assert(std::is_trivially_copyable_v<Lambda>, "capture pointers and numbers only");
        new (storage_.data()) Lambda(lambda);
        // The lambda runs as a copy, so it may recycle the object that held it.
        invoke_ = [](const void* stored, Arguments... arguments) {
            const Lambda copy = *std::launder(static_cast<const Lambda*>(stored));
            copy(arguments...);
        };
    }

    void operator()(Arguments... arguments) const { invoke_(storage_.data(), arguments...); }
    explicit operator bool() const { return invoke_ != nullptr; }

private:
    using Storage = std::array<std::byte, 3 * sizeof(void*)>;
    void (*invoke_)(const void*, Arguments...) = nullptr;
    alignas(void*) Storage storage_{};
};

using Callback = CallbackOf<>;

}  // namespace svc
