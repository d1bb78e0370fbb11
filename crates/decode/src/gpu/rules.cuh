// Looking things up in the plan's tables.

INLINE u32 wire_type_of(const FieldRule& field) { return field.flags & WIRE_TYPE_MASK; }
INLINE u32 store_of(const FieldRule& field) { return field.flags & STORE_MASK; }
INLINE bool is_packed(const FieldRule& field, u32 tag) { return tag % 8 == LENGTH && field.flags & PACKABLE; }
// Whether a record with this tag belongs to the field. If not, it is an unknown field.
INLINE bool fits(const FieldRule& field, u32 tag) { return tag % 8 == wire_type_of(field) || is_packed(field, tag); }

// The field's index among the table's, or NONE.
INLINE u32 find_field(const Context& context, const TableRule& table, u32 number) {
  if (number < table.lookup_count) return __ldg(&context.indexes[table.first_lookup + number]);
  const FieldRule* fields = context.fields + table.first_field;
  u32 low = 0, high = table.field_count;
  while (low < high) {
    u32 middle = (low + high) / 2;
    if (fields[middle].number < number) low = middle + 1;
    else high = middle;
  }
  return low < table.field_count && fields[low].number == number ? low : NONE;
}

// Null for an unlisted number.
INLINE const EnumValue* find_enum_value(const Context& context, const FieldRule& field, i32 number) {
  const EnumRule& rule = context.enums[field.target];
  const EnumValue* values = context.enum_values + rule.first_value;
  u32 low = u32(number) - u32(rule.smallest), high = rule.value_count;
  if (low < rule.consecutive) return values + low;
  for (low = rule.consecutive; low < high;) {
    u32 middle = (low + high) / 2;
    if (values[middle].number == number) return values + middle;
    if (values[middle].number < number) low = middle + 1;
    else high = middle;
  }
  return nullptr;
}

INLINE bool is_unlisted(const Context& context, const FieldRule& field, u64 raw) {
  return field.flags & CLOSED && !find_enum_value(context, field, i32(raw));
}
