// The users of REST and the web page, and their groups.
#include "core/log.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/job.h"
#include "mgmt/rest/passwords.h"

namespace svc::mgmt {
namespace {

constexpr std::array group_roles{Role::monitor, Role::copy_operator, Role::service, Role::administrator,
                                 Role::security_admin};

Role given_role(const Arguments& arguments) {
    std::vector<std::string> names;
    for (const Role role : group_roles) {
        if (lower_case(role_name(role)) == lower_case(arguments.text("role"))) return role;
        names.emplace_back(role_name(role));
    }
    throw Refusal(Code::invalid_value, "-role takes {}, not \"{}\"", joined(names, " or "),
                  arguments.text("role"));
}

void refuse_built_in(const Object& object, std::string_view change) {
    if (is_built_in(object))
        throw Refusal(Code::unsuitable_object, "{} is built in, and cannot be {}", object.name, change);
}

void refuse_ssh_key(const Arguments& arguments) {
    if (arguments.has("keyfile"))
        throw Refusal(Code::invalid_value,
                      "svcnode has no SSH server; put the key in a Unix account that may run svcctl");
}

// Other commands run meanwhile. A password that has not changed keeps its hash, and so its tokens.
std::string hash_of_given_password(Job& job, const Arguments& arguments, std::string hash) {
    const std::string& password = arguments.text("password");
    rest::check_password(password);
    job.unlocked([&] {
        if (hash.empty() || !rest::password_matches(hash, password)) hash = rest::hash_password(password);
    });
    return hash;
}

void set_password_hash(User& user, const std::string& hash) {
    if (hash == user.password_hash) return;
    user.password_hash = hash;
    user.must_change_password = false;
    ++user.generation;
}

Reply mkuser(Job& job, const Arguments& arguments) {
    refuse_ssh_key(arguments);
    const std::string hash = arguments.has("password") ? hash_of_given_password(job, arguments, "") : "";
    const uint64_t group = job.config.user_groups.named(arguments.text("usergrp")).serial;
    User user{job.new_object(job.config.users, arguments), group, hash};
    user.must_change_password = arguments.has("forcepasswordchange");
    job.commit(Transaction().put(user));
    return Reply::created("User", user.id);
}

Reply chuser(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    arguments.refuse_together("password", "nopassword");
    arguments.refuse_together("lock", "unlock");
    refuse_ssh_key(arguments);
    User user = job.take(job.config.users.named(arguments.object()));
    if (arguments.has("password"))
        set_password_hash(user, hash_of_given_password(job, arguments, user.password_hash));
    if (arguments.has("nopassword")) set_password_hash(user, "");
    if (arguments.has("usergrp")) {
        const uint64_t group = job.config.user_groups.named(arguments.text("usergrp")).serial;
        if (std::exchange(user.group, group) != group) refuse_built_in(user, "moved to another group");
    }
    if (arguments.has("lock")) ++user.generation;
    if (arguments.has("lock") || arguments.has("unlock")) user.locked = arguments.has("lock");
    if (arguments.has("forcepasswordchange")) user.must_change_password = true;
    job.commit(Transaction().put(user));
    return {};
}

const User& calling_user(const Job& job) {
    if (const User* user = job.config.users.find(job.caller.user)) return *user;
    throw Refusal(Code::unsuitable_object, "The control socket has no user of its own; name one to chuser");
}

Reply chcurrentuser(Job& job, const Arguments& arguments) {
    const User before = calling_user(job);
    rest::check_password_change(arguments.text("oldpassword"), arguments.text("password"));
    bool is_right = false;
    job.unlocked(
        [&] { is_right = rest::password_matches(before.password_hash, arguments.text("oldpassword")); });
    if (!is_right)
        log::warning("refused a wrong old password from {} as {}", job.caller.address, before.name);
    const std::string hash = is_right ? hash_of_given_password(job, arguments, "") : before.password_hash;
    job.lock_cluster();
    job.check_caller();
    User user = job.take(calling_user(job));
    set_password_hash(user, hash);
    if (!is_right) ++user.generation;  // Whoever has stolen one token may have more.
    job.commit(Transaction().put(user));
    if (!is_right) throw Refusal(Code::not_authorized, "-oldpassword is wrong; log in again");
    return {};
}

Reply rmuser(Job& job, const Arguments& arguments) {
    const User& user = job.take(job.config.users.named(arguments.object()));
    refuse_built_in(user, "removed");
    job.commit(Transaction().erase(user));
    return {};
}

Reply lsuser(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const User* user : chosen(job.config.users, arguments)) {
        const UserGroup& group = job.config.user_groups.at(user->group);
        rows.emplace_back()
            .add("id", user->id)
            .add("name", user->name)
            .add("password", yes_no(!user->password_hash.empty()))
            .add("ssh_key", "no")
            .add("remote", "no")
            .add("usergrp_id", group.id)
            .add("usergrp_name", group.name)
            .add("locked", yes_no(user->locked))
            .add("password_change_required", yes_no(user->must_change_password));
    }
    return listing(arguments, std::move(rows));
}

Reply lscurrentuser(Job& job, const Arguments& /*arguments*/) {
    const User* user = job.config.users.find(job.caller.user);
    Row row;
    row.add("name", job.caller.name)
        .add("role", role_name(std::min(job.caller.role, Role::security_admin)))
        .add("password_change_required", yes_no(user != nullptr && user->must_change_password));
    return Reply::details({row});
}

Reply mkusergrp(Job& job, const Arguments& arguments) {
    const UserGroup group{job.new_object(job.config.user_groups, arguments), given_role(arguments)};
    job.commit(Transaction().put(group));
    return Reply::created("User Group", group.id);
}

Reply chusergrp(Job& job, const Arguments& arguments) {
    UserGroup group = job.config.user_groups.named(arguments.object());
    refuse_built_in(group, "changed");
    group.role = given_role(arguments);
    job.commit(Transaction().put(group));
    return {};
}

Reply rmusergrp(Job& job, const Arguments& arguments) {
    const UserGroup& group = job.config.user_groups.named(arguments.object());
    refuse_built_in(group, "removed");
    Transaction transaction;
    for (const auto& [id, member] : job.config.users.by_id()) {
        if (member.group != group.serial) continue;
        if (!arguments.has("force"))
            throw Refusal(Code::unsuitable_object,
                          "{} has the user {}; move its users, or give -force to make them monitors",
                          group.name, member.name);
        User user = job.take(member);
        user.group = job.config.user_groups.named(role_name(Role::monitor)).serial;
        transaction.put(user);
    }
    job.commit(transaction.erase(group));
    return {};
}

Reply lsusergrp(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const UserGroup* group : chosen(job.config.user_groups, arguments))
        rows.emplace_back()
            .add("id", group->id)
            .add("name", group->name)
            .add("role", role_name(group->role))
            .add("remote", "no")
            .add("owner_id", "")
            .add("owner_name", "");
    return listing(arguments, std::move(rows));
}

}  // namespace

Subject user_commands() {
    const Option password{"password", "SECRET", "From 6 to 128 printable ASCII characters."};
    const Option key_file{"keyfile", "KEY", "Refused, as svcnode has no SSH server."};
    const Option force_change{"forcepasswordchange", "", "The user can do nothing until `chcurrentuser`."};
    const Option role{"role", "ROLE", "Monitor, CopyOperator, Service, Administrator or SecurityAdmin.",
                      Need::required};
    return {"Users",
            {
                {"mkuser",
                 "Make a user of REST and the web page. One without a password cannot log in.",
                 Role::security_admin,
                 {{"name", "NAME", "The name to log in with.", Need::required},
                  {"usergrp", "GROUP", "Its role is the user's.", Need::required},
                  password,
                  force_change,
                  key_file},
                 {},
                 mkuser},
                {"chuser",
                 "Change a user. A new password, none, or a lock ends the user's tokens on every node.",
                 Role::security_admin,
                 {password,
                  {"nopassword", "", "Remove the password."},
                  {"usergrp", "GROUP", "The new group."},
                  {"lock", "", "Refuse the user's logins."},
                  {"unlock", "", "Allow them again."},
                  force_change,
                  key_file,
                  {"nokey", "", "Does nothing, as no user has an SSH key."}},
                 {"USER"},
                 chuser},
                {"chcurrentuser",
                 "Change your own password, over REST. This ends your tokens, even if the old one is wrong.",
                 Role::any_user,
                 {{"oldpassword", "SECRET", "The present one.", Need::required},
                  {password.name, password.value, password.help, Need::required}},
                 {},
                 chcurrentuser,
                 Effect::running_nodes},
                {"rmuser", "Remove a user, and end its tokens.", Role::security_admin, {}, {"USER"}, rmuser},
                {"lsuser", "List users, or show one.", Role::monitor, {}, {"USER", Need::optional}, lsuser},
                {"lscurrentuser",
                 "Show who you are. On the control socket, that is the Unix account.",
                 Role::monitor,
                 {},
                 {},
                 lscurrentuser},
                {"mkusergrp",
                 "Make a user group. Each role has one of its own name already.",
                 Role::security_admin,
                 {{"name", "NAME", "The group's name.", Need::required}, role},
                 {},
                 mkusergrp},
                {"chusergrp",
                 "Give a user group another role, at once.",
                 Role::security_admin,
                 {role},
                 {"GROUP"},
                 chusergrp},
                {"rmusergrp",
                 "Remove a user group.",
                 Role::security_admin,
                 {{"force", "", "Even if it has users, who go to the group Monitor."}},
                 {"GROUP"},
                 rmusergrp},
                {"lsusergrp",
                 "List user groups, or show one.",
                 Role::monitor,
                 {},
                 {"GROUP", Need::optional},
                 lsusergrp},
            }};
}

}  // namespace svc::mgmt
