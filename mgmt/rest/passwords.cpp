#include "mgmt/rest/passwords.h"

#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <mutex>

#include "mgmt/refusal.h"

namespace svc::mgmt::rest {
namespace {

constexpr size_t min_password_length = 6;
constexpr size_t max_password_length = 128;

// On a thread of its own, as a thread cannot take its priority back.
bool run_argon2(const std::function<int()>& work) {
    static std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    if (sodium_init() < 0) throw Error("libsodium cannot start");
    const auto at_low_priority = [&work] {
        std::ignore = ::nice(5);
        return work();
    };
    return std::async(std::launch::async, at_low_priority).get() == 0;
}

}  // namespace

void check_password(const std::string& password) {
    const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
    if (password.size() < min_password_length || password.size() > max_password_length ||
        !std::ranges::all_of(password, is_printable) || password.starts_with(' ') || password.ends_with(' '))
        throw Refusal(
            Code::invalid_value,
            "A password has {} to {} printable ASCII characters, with no space at either end and no "
            "line end",
            min_password_length, max_password_length);
}

void check_password_change(const std::string& old_password, const std::string& password) {
    check_password(password);
    if (password == old_password)
        throw Refusal(Code::invalid_value, "The new password is the old one; choose another");
}

std::string hash_password(const std::string& password) {
    std::array<char, crypto_pwhash_STRBYTES> hash{};
    if (!run_argon2([&] {
            return crypto_pwhash_str_alg(hash.data(), password.data(), password.size(),
                                         crypto_pwhash_OPSLIMIT_INTERACTIVE,
                                         crypto_pwhash_MEMLIMIT_INTERACTIVE, crypto_pwhash_ALG_ARGON2ID13);
        }))
        throw Error("The node lacks the memory to hash a password");
    return hash.data();
}

bool password_matches(const std::string& hash, const std::string& password) {
    if (hash.empty()) {
        hash_password(password);
        return false;
    }
    return run_argon2(
        [&] { return crypto_pwhash_str_verify(hash.c_str(), password.data(), password.size()); });
}

}  // namespace svc::mgmt::rest
