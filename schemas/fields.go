package schemas

import (
	"reflect"
	"strings"
	"unicode"
)

// IsOptional reports whether t is an [Optional], and not merely a struct that embeds one.
func IsOptional(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.Implements(reflect.TypeFor[interface{ optional() }]()) &&
		t.NumField() == 2 && t.Field(0).Name == "Value" && t.Field(1).Name == "Valid"
}

// ColumnName is the name of a struct field in records, keys and lookups: that of
// its json tag, or else its own in snake case, so that UserID becomes user_id.
func ColumnName(field reflect.StructField) string {
	if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
		return name
	}
	var name strings.Builder
	runes := []rune(field.Name)
	for i, r := range runes {
		if i > 0 && unicode.IsUpper(r) && runes[i-1] != '_' {
			endsAcronym := i+1 < len(runes) && unicode.IsLower(runes[i+1]) && string(runes[i+1:]) != "s"
			if !unicode.IsUpper(runes[i-1]) || endsAcronym {
				name.WriteByte('_')
			}
		}
		name.WriteRune(unicode.ToLower(r))
	}
	return name.String()
}
