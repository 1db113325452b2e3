#include "mgmt/web_files.h"

namespace svc::mgmt {
namespace {

struct EmbeddedFile {
    std::string_view path;
    WebFile file;
};

constexpr EmbeddedFile embedded_files[] = {
#include "web_files.inc"
};

}  // namespace

std::optional<WebFile> web_file(std::string_view path) {
    if (path == "/") path = "/index.html";
    for (const EmbeddedFile& embedded : embedded_files)
        if (embedded.path == path) return embedded.file;
    return std::nullopt;
}

}  // namespace svc::mgmt
