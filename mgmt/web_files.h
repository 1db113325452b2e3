#pragma once

#include <optional>
#include <string_view>

namespace svc::mgmt {

struct WebFile {
    std::string_view content_type, body;
};

// A file of mgmt/web/, which the build embeds. `path` is as in a URL: "/style.css", or "/" for index.html.
std::optional<WebFile> web_file(std::string_view path);

}  // namespace svc::mgmt
