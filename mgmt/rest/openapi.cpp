#include "mgmt/rest/openapi.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "mgmt/command.h"
#include "mgmt/text.h"

namespace svc::mgmt::rest {
namespace {

using Document = nlohmann::ordered_json;

// All that does not come from the table.
constexpr const char* openapi_frame = R"json({
  "openapi": "3.0.3",
  "info": {
    "title": "svcnode",
    "description": "Each command of svcctl is a POST, with its options as the body. An option that is null or false is absent. A number may also be given as a string.",
    "license": {"name": "Apache-2.0"}
  },
  "servers": [
    {"url": "/rest", "description": "A refused command is a 500."},
    {"url": "/rest/v1", "description": "A refused command is a 409."}
  ],
  "security": [{"token": []}],
  "paths": {
    "/auth": {"post": {
      "operationId": "auth", "tags": ["Tokens"], "summary": "Log in", "security": [],
      "parameters": [
        {"name": "X-Auth-Username", "in": "header", "required": true, "schema": {"type": "string"}},
        {"name": "X-Auth-Password", "in": "header", "required": true, "schema": {"type": "string", "format": "password"}}
      ],
      "responses": {
        "200": {"description": "A token for this node.", "content": {"application/json": {"schema": {
          "type": "object", "required": ["token"], "properties": {"token": {"type": "string"}}}}}},
        "default": {"$ref": "#/components/responses/Refusal"}
      }
    }},
    "/logout": {"post": {
      "operationId": "logout", "tags": ["Tokens"], "summary": "Give up the token",
      "responses": {"200": {"$ref": "#/components/responses/Answer"}, "default": {"$ref": "#/components/responses/Refusal"}}
    }}
  },
  "components": {
    "securitySchemes": {"token": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}},
    "schemas": {
      "Row": {
        "type": "object", "description": "Every value is a string, but for a repeated group such as a host's ports.",
        "additionalProperties": {"oneOf": [{"type": "string"}, {"$ref": "#/components/schemas/Rows"}]}
      },
      "Rows": {"type": "array", "items": {"$ref": "#/components/schemas/Row"}}
    },
    "responses": {
      "Answer": {
        "description": "An array for a list or a vdisk; an object for another named one, or with a message; otherwise an empty string.",
        "content": {"application/json": {"schema": {"oneOf": [
          {"$ref": "#/components/schemas/Rows"}, {"$ref": "#/components/schemas/Row"}, {"type": "string", "maxLength": 0}]}}}
      },
      "Refusal": {
        "description": "The reason. 403 is a bad login or token, 429 asks to wait, and 500 or 409 has the command's CMMVC code.",
        "content": {"application/json": {"schema": {"type": "string"}}}
      }
    }
  }
})json";

Document schema_of(const Option& option) {
    const auto of_type = [](const char* type) { return Document::object({{"type", type}}); };
    Document schema = of_type(option.value.empty() ? "boolean" : "string");
    if (option.is_secret())
        schema["format"] = "password";
    else if (lower_case(option.value) != option.value)
        schema = Document::object({{"oneOf", {of_type("string"), of_type("number")}}});
    else if (!option.value.empty())
        schema["enum"] = split(option.value, "|");
    schema["description"] = option.help;
    return schema;
}

Document body_of(const Command& command) {
    Document schema{{"type", "object"}, {"properties", Document::object()}, {"additionalProperties", false}};
    const auto add = [&schema](const Option& option) {
        schema["properties"][std::string(option.name)] = schema_of(option);
        if (option.need == Need::required) schema["required"].push_back(option.name);
    };
    for (const Option& option : command.options)
        if (!names_a_file(option.value) && option.name != "wait") add(option);
    // The others shape text.
    for (const Option& option : listing_options())
        if (command.is_listing() && (option.name == "bytes" || option.name == "filtervalue")) add(option);
    Document body{{"required", schema.contains("required")}};
    body["content"]["application/json"]["schema"] = std::move(schema);
    return body;
}

Document operation_of(const Subject& subject, const Command& command) {
    Document operation{{"operationId", command.name},
                       {"tags", Document::array({subject.title})},
                       {"summary", command.help.substr(0, command.help.find('.'))},
                       {"description", command.help},
                       {"x-role", role_name(command.role)},
                       {"requestBody", body_of(command)}};
    operation["responses"]["200"]["$ref"] = "#/components/responses/Answer";
    operation["responses"]["default"]["$ref"] = "#/components/responses/Refusal";
    return operation;
}

void add_paths(Document& paths, const Subject& subject, const Command& command) {
    const Operand& operand = command.operand;
    const bool can_go_without = operand.name.empty() || operand.need == Need::optional;
    Document operation = operation_of(subject, command);
    if (can_go_without) paths[fmt::format("/{}", command.name)]["post"] = operation;
    if (operand.name.empty() || names_a_file(operand.name)) return;
    if (can_go_without) operation["operationId"] = fmt::format("{}_one", command.name);
    operation["parameters"].push_back({{"name", "object"},
                                       {"in", "path"},
                                       {"required", true},
                                       {"description", operand.name},
                                       {"schema", Document::object({{"type", "string"}})}});
    paths[fmt::format("/{}/{{object}}", command.name)]["post"] = std::move(operation);
}

}  // namespace

std::string openapi_description() {
    Document document = Document::parse(openapi_frame);
    document["info"]["version"] = SVC_VERSION;
    for (const Subject& subject : command_table())
        for (const Command& command : subject.commands)
            if (command.role != Role::local) add_paths(document["paths"], subject, command);
    return document.dump(1) + "\n";
}

}  // namespace svc::mgmt::rest
