// What people type: sizes, the configuration file, command lines and filters.
#include <catch2/catch.hpp>

#include "mgmt/command.h"
#include "mgmt/front_end.h"
#include "mgmt/help/help.h"
#include "mgmt/refusal.h"
#include "mgmt/settings.h"

using namespace svc;
using namespace svc::mgmt;
using Catch::Contains;

namespace {

Settings parse(const std::string& rest) {
    return parse_settings("state_dir = \"s\"\n" + rest, "/etc/n.toml");
}

std::string kept_by(std::string_view conditions) {
    std::vector<Row> rows(3);
    rows[0].add("id", 2).add("name", "a").add("iscsi_name", "iqn.x:a").add_capacity("capacity", gib);
    rows[1].add("id", 10).add("name", "ab").add("iscsi_name", "iqn.x:b").add_capacity("capacity", gib + 512);
    rows[2].add("id", 11).add("name", "B").add("iscsi_name", "").add_capacity("capacity", 2 * mib);
    filter_rows(rows, conditions);
    std::string names;
    for (const Row& row : rows) names += row.find("name")->value + " ";
    return names;
}

}  // namespace

TEST_CASE("A size means the same however it is spelled", "[text]") {
    for (const char* text :
         {"1GiB", "1g", "1 GiB", " 1gb\r", "1Gi", "1024m", "1.0G", "1073741824", "1073741824b", "0x40000000"})
        CHECK(parse_size(text) == gib);
    CHECK(parse_size("1.5k") == 1536);
    for (const char* text :
         {"", "g", "-1g", "1,5g", "1.2.3g", "0.3k", "1gig", "16384p", "1e9", "1 g b", "0x", ".0x5", "0x1.8"})
        CHECK(parse_size(text) == std::nullopt);
}

TEST_CASE("Only state_dir is required, and paths start at the file", "[settings]") {
    const Settings settings =
        parse("[backend]\npaths = \"../d/*.img\"\nio_timeout = \"1.5 S\"\n[listen]\niscsi = \"[::1]\"");
    CHECK(settings.state_dir == "/etc/s");
    CHECK(settings.system_name == settings.name);
    CHECK(settings.paths == std::vector<std::string>{"/d/*.img"});
    CHECK(settings.timeouts.io == 1500 * millisecond);
    CHECK(settings.iscsi.at(0).text() == "[::1]:3260");
    CHECK_THROWS_WITH(parse_settings("", "n.toml"), Contains("state_dir is missing"));
}

TEST_CASE("A mistake in the file is named, with its line and the way out", "[settings]") {
    const std::pair<const char*, const char*> cases[] = {
        {"nmae = \"a\"", "n.toml:2: nmae is not a known key; did you mean name?"},
        {"[cahce]", "n.toml:2: cahce is not a known key; did you mean cache?"},
        {"size = \"1g\"", "it belongs under [cache]"},
        {"memory-dir = \"/m\"", "did you mean cache.memory_dir?"},
        {"[cache]\ncores = [0]", "n.toml:3: cache.cores is not a known key; it belongs at the top"},
        {"cache = \"1g\"", "cache is a section"},
        {"[cache]\nsize = 1g", "n.toml:3: "},
        {"[cache]\nsize = 1024", "cache.size is 1024 bytes"},
        {"[cache]\nups = \"yes\"", "must be true or false"},
        {"cores = [0, 1, 0]", "core 0 twice"},
        {"cores = [-1]", "whole number"},
        {"name = \"1st\"", "starts with a letter"},
        {"[listen]\niscsi = [\"localhost:3260\"]", "numeric IP address"},
        {"[listen]\niscsi = [\"127.0.0.1\",\n\"127.0.0.1:3260\"]",
         "n.toml:4: listen.iscsi names 127.0.0.1:3260 twice"},
        {"[listen]\nrest = [\"127.0.0.1\", \"[::1]\"]", "n.toml:3: listen.rest must be one address"},
        {"[cluster]\netcd = []", "names no endpoint"},
        {"[fabric]\nprovider = \"udp\"", "must be \"tcp\""},
        {"[backend]\nio_timeout = 10", "with its unit"},
        {"[backend]\nio_timeout = \"nan s\"", "must be from"},
        {"[backend]\npaths = [\"~/disk\"]", "only a shell expands"},
        {"[cache]\nmemory_dir = \"$XDG_RUNTIME_DIR\"", "only a shell expands"},
        {"[backend]\npaths = \"iscsi:/u%secret@192.0.2.1/iqn.a:b/1\"", "mistyped URL"},
        {"[backend]\npaths = \"u%secret@192.0.2.1/iqn.a:b/1\"", "mistyped URL"},
    };
    for (const auto& [text, reason] : cases) CHECK_THROWS_WITH(parse(text), Contains(reason));
}

TEST_CASE("An SRP port keeps its number when the list around it changes", "[settings]") {
    const auto address = [](const char* text) { return rdma::Address::parse(text, 5555); };
    std::vector<std::string> places = place_srp_ports({}, {address("192.0.2.1"), address("192.0.2.2")});
    places = place_srp_ports(places, {address("192.0.2.2"), address("192.0.2.3")});
    CHECK(places == std::vector<std::string>{"192.0.2.3:5555", "192.0.2.2:5555"});
}

TEST_CASE("Options come in any order and letter case", "[arguments]") {
    const Arguments arguments(
        {"svctask", "MkVdisk", "-UNIT", "GB", "--json", "-size", "2", "-cache", "None", "-mdiskgrp", "p"});
    CHECK(arguments.size() == 2 * gib);
    CHECK(arguments.text("cache") == "none");
    CHECK(arguments.format().json);
    CHECK(Arguments({"chhost", "-chapsecret", "-starts-with-a-dash", "h"}).text("chapsecret") ==
          "-starts-with-a-dash");
    CHECK_THROWS_WITH(Arguments({"chhost", "-name", "-nochapsecret", "h"}), Contains("-name needs a value"));
    CHECK_THROWS_WITH(Arguments({"chhost", "-chapsecret=hunter2", "h"}),
                      Contains("put a space") && !Contains("hunter2"));
}

TEST_CASE("A script with Windows line endings means the same", "[arguments]") {
    CHECK(Arguments({"lsvdisk\r"}).command().name == "lsvdisk");
    CHECK(Arguments({"lsvdisk", "-bytes\r"}).format().bytes);
    CHECK(Arguments({"lsvdisk", "-delim", "!\r"}).format().delimiter == "!");
    CHECK(Arguments({"lsvdisk", "\r"}).operand() == std::nullopt);
    CHECK(Arguments({"chmdisk", "m", "-inject", "auto\r"}).text("inject") == "auto");
    CHECK(help_for({"HELP\r"}) == help_for({"help"}));
}

TEST_CASE("The rest of a secret that lacks its quotes is not repeated", "[arguments]") {
    CHECK_THROWS_WITH(Arguments({"chhost", "h", "-chapsecret", "open", "sesame"}),
                      Contains("quote a secret") && !Contains("sesame"));
}

TEST_CASE("A list has as many fields as its header, whatever its values hold", "[reply]") {
    const Reply reply = Reply::list({Row().add("name", "iqn.a:b").add("path", "/a b\\c")});
    CHECK(render(reply, {.delimiter = ":"}) == "name:path\niqn.a\\x3ab:/a b\\x5cc\n");
    CHECK(render(reply, {.delimiter = " "}) == "name path\niqn.a:b /a\\x20b\\x5cc\n");
    CHECK(render(Reply::details(reply.rows), {.delimiter = ":"}) == "name:iqn.a:b\npath:/a b\\c\n");
    CHECK(Arguments({"lsvdisk", "-delim", "\\t"}).format().delimiter == "\t");
    for (const char* bad : {"", "::", "x", "3", "_", "\\", "\n", "\xe9"})
        CHECK_THROWS_AS(Arguments({"lsvdisk", "-delim", bad}), Refusal);
}

TEST_CASE("The table is whole", "[arguments]") {
    for (const Subject& subject : command_table()) {
        for (const Command& command : subject.commands) {
            CAPTURE(command.name);
            CHECK(&find_command(command.name) == &command);
            CHECK((command.run != nullptr && command.help.ends_with('.')));
            CHECK((!command.is_listing() || command.role == Role::monitor));
        }
    }
}

TEST_CASE("Filters compare numbers as numbers and names exactly", "[filter]") {
    CHECK(kept_by("name=a") == "a ");
    CHECK(kept_by("name=b").empty());
    CHECK(kept_by("name=a*:id>9") == "ab ");
    CHECK(kept_by("name=*b") == "ab ");
    CHECK(kept_by("iscsi_name=*x:*") == "a ab ");
    CHECK(kept_by("iscsi_name==i*b") == "ab ");
    CHECK(kept_by("iscsi_name<z") == "a ab ");
    CHECK(kept_by("name=?").empty());
    CHECK(kept_by("iscsi_name=IQN.x:b:id<=10") == "ab ");
    CHECK(kept_by("iscsi_name=") == "B ");
    CHECK(kept_by("capacity>=1g") == "a ab ");
    CHECK(kept_by("capacity>1g") == "ab ");
    CHECK(kept_by("capacity=2.00MB") == "B ");
    for (const char* bad : {"", "name", "=a", "capacity>big", "nothing=1", "name=a,id=2", "id=>2"})
        CHECK_THROWS_AS(kept_by(bad), Refusal);
}

TEST_CASE("A peer's words cannot forge a line or break JSON", "[reply]") {
    const Reply reply = Reply::list({Row().add("name", "a\nb\x1b\xff\"")});
    CHECK(render(reply, {}) == "name\na b \xff\"\n");
    CHECK(render(reply, {.json = true}) == "[{\"name\":\"a\\nb\\u001b\xef\xbf\xbd\\\"\"}]\n");
}

TEST_CASE("A size's unit may be a word of its own", "[arguments]") {
    CHECK(Arguments({"mkvdisk", "-size", "1", "GiB", "-mdiskgrp", "p"}).size() == gib);
    CHECK(Arguments({"mkvdisk", "-size", "1\u00a0GiB", "-mdiskgrp", "p"}).size() == gib);
    const Arguments both({"expandvdisksize", "-size", "1", "g", "m"});
    CHECK((both.size() == gib && both.object() == "m"));
    const Arguments vdisk_called_g({"expandvdisksize", "-size", "1", "g"});
    CHECK((vdisk_called_g.size() == mib && vdisk_called_g.object() == "g"));
    CHECK_THROWS_WITH(Arguments({"expandvdisksize", "-size", "1", "g", "-unit", "mb", "v"}).size(),
                      Contains("disagree"));
    CHECK_THROWS_WITH(Arguments({"expandvdisksize", "-size", "1m", "g", "v"}), Contains("one word too many"));
}

TEST_CASE("A number that takes no unit says where its own is given", "[arguments]") {
    CHECK_THROWS_WITH(Arguments({"chthrottle", "-bandwidth", "200MB", "t"}).number("bandwidth", 0, 999),
                      Contains("svcctl help chthrottle"));
}

TEST_CASE("Columns line up after an accented path", "[reply]") {
    const Reply reply = Reply::list({Row().add("path", "/\u00e9t\u00e9s").add("id", 1)});
    CHECK(render(reply, {}) == "path  id\n/\u00e9t\u00e9s 1\n");
}

TEST_CASE("A slip is named, or the right word suggested", "[arguments]") {
    const std::pair<std::vector<std::string>, const char*> cases[] = {
        {{"lspool"}, "did you mean lsmdiskgrp?"},
        {{"list-volumes"}, "did you mean lsvdisk?"},
        {{"expandvdisk"}, "did you mean expandvdisksize?"},
        {{"mkvdisk", "-pool", "p"}, "did you mean -mdiskgrp?"},
        {{"mkvolume", "-mdiskgrp", "p"}, "did you mean -pool?"},
        {{"mkhost", "-iscsi", "iqn.a:b"}, "did you mean -iscsiname?"},
        {{"--sokcet", "s", "lsnode"}, "did you mean --socket?"},
        {{"-json", "lsnode"}, "the command comes first"},
        {{"lsvdisk", "\u2013bytes"}, "Word 2 has a typographic dash"},
        {{"lsvdisk", "\u201cdb", "log\u201d"}, "Word 2 has a curly quote"},
        {{"chhost", "h", "-chapsecret\u00a0hunter2"}, "Word 3 has a no-break space"},
        {{"\ufefflsvdisk"}, "Word 1 has a byte-order mark"},
    };
    for (const auto& [words, reason] : cases)
        CHECK_THROWS_WITH(Arguments(words), Contains(reason) && !Contains("hunter2"));
    CHECK(Arguments({"chhost", "-chapsecret", "\u2013\u00a0", "h"}).text("chapsecret") == "\u2013\u00a0");
}
