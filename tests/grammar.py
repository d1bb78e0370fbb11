"""Random valid schemas that use every part of the .proto grammar."""

import itertools
import random
import re

SYNTAXES = ["proto2", "proto3", "2023", "2024"]
SIGNED = {"int32": 32, "sint32": 32, "sfixed32": 32, "int64": 64, "sint64": 64, "sfixed64": 64}
UNSIGNED = {"uint32": 32, "fixed32": 32, "uint64": 64, "fixed64": 64}
NUMBERS = [*SIGNED, *UNSIGNED, "bool", "float", "double"]
SCALARS = [*NUMBERS, "string", "bytes"]
KEYWORDS = "message enum option import package syntax edition map group to max stream rpc inf export local".split()
TARGETS = "File Message Field Oneof Enum EnumValue Service Method ExtensionRange".split()
FLOATS = "0 1 1. .5 1.5e3 1E-7 2e+2 0.1 3.4028235e38 1e39 1e999 1e-300 16777217 99999999999999999999999 inf nan".split()
TEXT = ["a b", "é", "//", "/*", r"\n\t\a\b\f\r\v\\\?\'\"", r"\x41-", r"\101", r"\0-", r"\u00e9", r"\U0001F600"]
TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | 0[xX]\w+ | (?:\d|\.\d)[\d.]*(?:[eE][+-]?\d+)? | \w+ | \S
""",
    re.VERBOSE,
)

# Custom options of every type, for every kind of declaration.
CUSTOM = (
    'syntax = "proto2"; package custom; import "google/protobuf/descriptor.proto";'
    "enum Level { LOW = 0; HIGH = -1; }"
    "message Rule {"
    + "".join(f"repeated {name} {name}_list = {at};" for at, name in enumerate(SCALARS, 1))
    + "optional Rule inner = 20; repeated Rule more = 21; optional Level level = 22; optional bool flag = 23;"
    "optional group Part = 24 { optional int32 size = 1; } map<string, int32> counts = 25;"
    'reserved "gone"; extensions 100 to max; }'
    "extend Rule { optional int32 extra = 100; }"
    + "".join(
        f"extend google.protobuf.{target}Options {{ optional Rule {target.lower()}_rule = 50000;"
        + "".join(f"repeated {name} {target.lower()}_{name} = {at};" for at, name in enumerate(SCALARS, 50001))
        + "}"
        for target in TARGETS
    )
)


def schema(seed):
    """The files of a schema by name. m.proto is the main one, and sees base.proto through a public import."""
    rng = random.Random(seed)
    base = Writer(rng, rng.choice(SYNTAXES), "a.b", [])
    files = {"custom.proto": CUSTOM, "sub/base.proto": base.file("")}
    files["middle.proto"] = 'import public "sub/base.proto";'
    main = Writer(rng, SYNTAXES[seed % 4], rng.choice(["", "a", "a.b.c", "other"]), base.types)
    files["m.proto"] = main.file('import "middle.proto";')
    return files


class Writer:
    def __init__(self, rng, syntax, package, imported):
        self.rng, self.syntax, self.package = rng, syntax, package
        self.is_edition = not syntax.startswith("proto")
        self.count = itertools.count(1 if not imported else 5000)
        # Each is a full name and a kind: "message", "extendable", "open" or "closed".
        self.types = [(name, kind) for name, kind in imported if not name.split(".")[-2].startswith("M")]
        self.is_implicit = syntax == "proto3"

    def maybe(self, *choices):
        return [choice for choice in choices if self.rng.random() < 0.3]

    def file(self, imports):
        rng = self.rng
        head = f'edition = "{self.syntax}";' if self.is_edition else f"syntax = 'pro' \"{self.syntax[3:]}\";"
        if self.syntax == "proto2" and rng.random() < 0.3:
            head = ""
        kind = rng.choice(["", "option"] if self.syntax == "2024" else ["", "weak", "public"])
        head += f'{imports} import {kind} "custom.proto";'
        options = self.maybe('java_package = "x.y"', "optimize_for = CODE_SIZE", "cc_enable_arenas = false")
        if self.is_edition:
            options += self.maybe("features.message_encoding = DELIMITED", "features.utf8_validation = NONE")
            options = self.maybe("features = { repeated_field_encoding: EXPANDED }") + options
            if rng.random() < 0.3:
                self.is_implicit = True
                options.append("features.field_presence = IMPLICIT")
        if self.syntax == "2024":
            options.append("features.enforce_naming_style = STYLE_LEGACY")
        parts = [self.enum(self.package), *(self.message(self.package, 0) for _ in range(3))]
        parts += [self.extend(self.package), self.service(), self.statements("file", options), ";"]
        parts += [f"package {self.package};"] if self.package else []
        rng.shuffle(parts)
        gaps = [" "] * 20 + ["\n", "\r\n", "\t", "\f", "/**/", ' // é " /*\n', "/* ' // \n * */"]
        return "".join(token + rng.choice(gaps) for token in TOKEN.findall(head + " ".join(parts)))

    def integer(self, value):
        return "-" * (value < 0) + self.rng.choice(["{}", "{}", "0x{:x}", "0X{:X}", "0{:o}"]).format(abs(value))

    def value(self, scalar):
        rng = self.rng
        if scalar in SIGNED:
            return self.integer(rng.choice([0, -1, 30, -(1 << SIGNED[scalar] - 1), (1 << SIGNED[scalar] - 1) - 1]))
        if scalar in UNSIGNED:
            return self.integer(rng.choice([0, 30, (1 << UNSIGNED[scalar]) - 1]))
        if scalar == "bool":
            return rng.choice(["true", "false"])
        if scalar in ("float", "double"):
            return rng.choice(["", "-"]) + rng.choice(FLOATS)
        pieces = TEXT + [r"\ud83d\ude00"] + ([r"\377\xfe-", r"\ud800-"] if scalar == "bytes" else [])
        return " ".join(quote + rng.choice(pieces) + quote for quote in rng.choices("\"'", k=rng.randint(1, 3)))

    def rule(self, depth=0):
        """The fields of a custom.Rule in the text format."""
        rng, scalar = self.rng, self.rng.choice(SCALARS)
        fields = self.maybe(
            f"{scalar}_list: {self.value(scalar)}",
            f"{scalar}_list: [{self.value(scalar)}, {self.value(scalar)}]",
            "more: []",
            f"level: {rng.choice(['HIGH', '-1', '0'])}",
            f"flag: {rng.choice(['t', 'f', 'True', 'False', '1', '0'])}",
            "Part { size: 1 }",
            "counts { key: 'k' value: 2 }",
            "[custom.extra]: 7",
            "gone: 1",
        )
        if depth < 2:
            inner = self.rule(depth + 1)
            fields += self.maybe(f"inner {{ {inner} }}", f"more: < {inner} >", f"more [{{ {inner} }}, {{}}]")
        return "".join(field + rng.choice([" ", ",", ";"]) for field in fields)

    def options(self, target, standard):
        scalar = self.rng.choice(SCALARS)
        options = standard + self.maybe(f"(custom.{target}_{scalar}) = {self.value(scalar)}")
        if self.rng.random() < 0.15:
            return [*options, f"(.custom.{target}_rule) = {{ {self.rule()} }}"]
        if self.rng.random() < 0.15:
            paths = ["inner.level = HIGH", "(custom.extra) = 3", "part.size = 4", "inner.more = { flag: true }"]
            return options + [f"(custom.{target}_rule).{path}" for path in self.maybe(*paths)]
        return options

    def statements(self, target, standard):
        return "".join(f"option {option};" for option in self.options(target, standard))

    def brackets(self, target, standard):
        options = self.options(target, standard)
        return f"[{', '.join(options)}]" if options else ""

    def reference(self, scope, *kinds):
        """Some spelling of a known type's name, or None."""
        names = [name for name, kind in self.types if kind in kinds]
        if not names:
            return None
        name = self.rng.choice(names)
        words = f".{scope}".rstrip(".").split(".")
        outer = [".".join(words[:at]) + "." for at in range(1, len(words) + 1)]
        return self.rng.choice([name, *(name.removeprefix(prefix) for prefix in outer)])

    def declare(self, scope, name, kind):
        self.types.append((f".{scope}.{name}".replace("..", "."), kind))
        return "export" if self.syntax == "2024" and self.rng.random() < 0.3 else ""

    def reserved_names(self):
        return "reserved z, old;" if self.is_edition else "reserved 'z', \"old\";"

    def enum(self, scope):
        rng, name = self.rng, f"E{next(self.count)}"
        options = self.maybe("features.enum_type = CLOSED") if self.is_edition else []
        is_closed = bool(options) or self.syntax == "proto2"
        numbers = [rng.choice([0, 5]) if is_closed else 0, *self.maybe(-(1 << 31), -1, 1, 99)]
        if rng.random() < 0.3:
            numbers.append(numbers[0])
            options.append("allow_alias = true")
        body = [
            f"{name}_{at} = {self.integer(number)} {self.brackets('enumvalue', self.maybe('deprecated = true'))};"
            for at, number in enumerate(numbers)
        ]
        body += self.maybe("reserved -9 to -2, 7, 100 to max;", self.reserved_names(), ";")
        visibility = self.declare(scope, name, "closed" if is_closed else "open")
        return f"{visibility} enum {name} {{ {self.statements('enum', options)} {' '.join(body)} }}"

    def field(self, scope, number, place="message", name=None):
        rng = self.rng
        name = name or rng.choice(["f{}", "F{}", "_f{}", "a_b__c{}_", "aB_{}"]).format(next(self.count))
        labels = {"proto2": ["optional", "required"], "proto3": ["", "optional"]}.get(self.syntax, [""])
        label = {"oneof": "", "extend": rng.choice([labels[0], "repeated"])}.get(place)
        label = rng.choice([*labels, "repeated"]) if label is None else label
        options = self.maybe("deprecated = true")
        if place != "extend":
            options += self.maybe(f'json_name = "json {name}"')
        enums = ["open"] if self.is_implicit else ["open", "closed"]
        named = self.reference(scope, "message", "extendable", *enums)
        kind = rng.choice([rng.choice(SCALARS), rng.choice(SCALARS), named or "bool"])
        if place == "message" and rng.random() < 0.15:
            key = rng.choice([*SIGNED, *UNSIGNED, "bool", "string"])
            value = self.reference(scope, "message", "open") if kind == named else kind
            if self.is_edition and key == "string":
                options += self.maybe("features.utf8_validation = NONE")
            return f"map<{key}, {value or 'bool'}> {name} = {number} {self.brackets('field', options)};"
        if self.syntax == "proto2" and rng.random() < 0.1:
            group = f"G{next(self.count)}x"
            return f"{label} group {group} = {number} {self.brackets('field', options)} {{ {self.field(scope, 1)} }}"
        short = kind.split(".")[-1]
        if label == "repeated" and (kind in NUMBERS or short[0] == "E"):
            packing = (
                ["features.repeated_field_encoding = PACKED"]
                if self.is_edition
                else ["packed = true", "packed = false"]
            )
            options += self.maybe(rng.choice(packing))
        if self.is_edition and short[0] == "M":
            options += self.maybe(f"features.message_encoding = {rng.choice(['DELIMITED', 'LENGTH_PREFIXED'])}")
        if self.is_edition and place == "message" and not label:
            options += self.maybe(f"features.field_presence = {rng.choice(['EXPLICIT', 'LEGACY_REQUIRED'])}")
        if label != "repeated" and not self.is_implicit and short[0] != "M" and rng.random() < 0.7:
            options.append(f"default = {self.value(kind) if kind in SCALARS else short + '_0'}")
        return f"{label} {kind} {name} = {self.integer(number)} {self.brackets('field', options)};"

    def extend(self, scope):
        extendee = self.reference(scope, "extendable")
        if self.syntax == "proto3" or not extendee:
            return ""
        return f"extend {extendee} {{ {self.field(scope, 100_000 + next(self.count), 'extend')} }}"

    def message(self, outer, depth):
        rng, name = self.rng, f"M{next(self.count)}"
        scope = f"{outer}.{name}".lstrip(".")
        is_extendable = self.syntax != "proto3" and rng.random() < 0.5
        visibility = self.declare(outer, name, "extendable" if is_extendable else "message")
        body = [self.statements("message", self.maybe("deprecated = true"))]
        if depth < 2 and rng.random() < 0.5:
            body += [self.enum(scope), self.message(scope, depth + 1)]
        body += [self.field(scope, number) for number in rng.sample(range(1, 20), rng.randrange(6))]
        body.append(self.field(scope, 18999, name=rng.choice(KEYWORDS)))
        members = self.field(scope, 20, "oneof") + self.field(scope, 21, "oneof")
        body += self.maybe(f"oneof choice {{ {self.statements('oneof', [])} {members} }}", self.extend(scope))
        body += self.maybe("reserved 30, 40 to 50;", self.reserved_names(), ";")
        if self.syntax == "2024":
            body += self.maybe("local message Hidden {}", "local enum Secret { SECRET = 0; }")
        if is_extendable:
            options = self.brackets("extensionrange", self.maybe("verification = UNVERIFIED"))
            body.append(f"extensions 60, 70 to 80, 100000 to max {options};")
        else:
            body += self.maybe(rng.choice(["reserved 100000 to max;", self.field(scope, (1 << 29) - 1)]))
        rng.shuffle(body)
        return f"{visibility} message {name} {{ {' '.join(body)} }}"

    def service(self):
        def side():
            return f"({self.rng.choice(['', 'stream'])} {self.reference(self.package, 'message', 'extendable')})"

        options = self.statements("method", self.maybe("idempotency_level = IDEMPOTENT"))
        methods = f"rpc One {side()} returns {side()}; ; rpc returns {side()} returns {side()} {{ ; {options} }}"
        return f"service S{next(self.count)} {{ {self.statements('service', [])} {methods} }}"
