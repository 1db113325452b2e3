// Turns a structure into JSON and back, by a `describe(Archive&, T&)` in this namespace that lists its
// fields.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace svc::mgmt::archive {

using Json = nlohmann::json;

// Either writes or reads the fields that `describe` lists, so that the two cannot disagree.
class Archive {
public:
    Archive(Json& json, bool writing) : json_(json), writing_(writing) {}

    template <class T>
    Archive& operator()(const char* key, T& value) {
        Archive(writing_ ? json_[key] : json_.at(key), writing_).transfer(value);
        return *this;
    }

    // For a field that older records lack.
    template <class T>
    Archive& optional(const char* key, T& value) {
        return writing_ || json_.contains(key) ? (*this)(key, value) : *this;
    }

    // For one that is mostly as it was made, and is then left out.
    template <class T>
    Archive& sparse(const char* key, T& value) {
        return writing_ && is_blank(value) ? *this : optional(key, value);
    }

    // All the fields, by their places and without keys.
    template <class... T>
    void row(T&... values) {
        size_t place = 0;
        (Archive(writing_ ? json_[place++] : json_.at(place++), writing_).transfer(values), ...);
    }

    bool lacks(const char* key) const { return !writing_ && !json_.contains(key); }

    template <class T>
    void transfer(T& value) {
        if constexpr (requires { describe(*this, value); })
            describe(*this, value);
        else if (writing_)
            json_ = value;
        else
            json_.get_to(value);
    }

    template <class T>
        requires std::is_class_v<T>
    void transfer(std::vector<T>& list) {
        if (writing_) json_ = Json::array();
        if (!writing_) list.resize(json_.size());
        for (size_t i = 0; i < list.size(); ++i) Archive(json_[i], writing_).transfer(list[i]);
    }

    // Secrets and paths are bytes, and a JSON string can hold only UTF-8.
    void transfer(std::string& text) {
        if (writing_) {
            const bool ascii =
                std::all_of(text.begin(), text.end(), [](unsigned char letter) { return letter < 0x80; });
            json_ = ascii ? Json(text) : Json(std::vector<uint8_t>(text.begin(), text.end()));
        } else if (json_.is_array()) {
            const auto bytes = json_.get<std::vector<uint8_t>>();
            text.assign(bytes.begin(), bytes.end());
        } else {
            json_.get_to(text);
        }
    }

private:
    template <class T>
    static bool is_blank(const T& value) {
        return value == T{};
    }
    template <class T>
    static bool is_blank(const std::vector<T>& list) {
        return list.empty();
    }

    Json& json_;
    bool writing_;
};

template <class T>
std::string to_text(T value) {
    Json json;
    Archive(json, true).transfer(value);
    return json.dump();
}

// Throws Json::exception.
template <class T>
T from_text(const std::string& text) {
    T value;
    Json json = Json::parse(text);
    Archive(json, false).transfer(value);
    return value;
}

}  // namespace svc::mgmt::archive
