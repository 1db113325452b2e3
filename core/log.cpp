#include "core/log.h"

#include <spdlog/async.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>

#include "core/recent_log.h"

namespace svc::log {
namespace {

constexpr size_t queued_lines = 2048;
std::shared_ptr<spdlog::logger> logger;
std::shared_ptr<spdlog::sinks::ringbuffer_sink_mt> recent;

}  // namespace

void write(Level level, fmt::string_view format, fmt::format_args arguments) {
    if (!logger) return;
    std::string line;
    for (const char letter : fmt::vformat(format, arguments)) {
        const auto code = static_cast<unsigned char>(letter);
        if (code < 0x20 || code == 0x7f)
            line += fmt::format("\\x{:02x}", code);
        else
            line += letter;
    }
    constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
    logger->log(levels.at(static_cast<size_t>(level)), spdlog::string_view_t(line));
}

std::vector<std::string> recent_lines() {
    if (!recent) return {};
    std::vector<std::string> lines = recent->last_formatted();
    for (std::string& line : lines) line.pop_back();
    return lines;
}

Writer::Writer() {
    spdlog::init_thread_pool(queued_lines, 1);
    logger = spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("svcnode");
    if (!recent) recent = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(recent_line_count);
    logger->sinks().push_back(recent);
    logger->set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
}

Writer::~Writer() {
    logger.reset();
    spdlog::shutdown();
}

}  // namespace svc::log
