package cli

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"strings"

	"github.com/featurepipe/featurepipe/features"
)

// writeRows writes a line of JSON for each key. A Go map would lose the order.
func writeRows(to io.Writer, columns []features.Column, keys []features.Key, result features.Result, withStatus bool) error {
	out := bufio.NewWriter(to)
	for i, row := range result.Rows {
		var members, statuses []string
		for c, column := range columns {
			members = append(members, member(column.Name, keys[i][c]))
		}
		for f, name := range result.Features {
			members = append(members, member(name, row.Values[f]))
			statuses = append(statuses, member(name, row.Statuses[f].String()))
		}
		if withStatus {
			members = append(members, `"_status":`+object(statuses))
		}
		if _, err := out.WriteString(object(members) + "\n"); err != nil {
			return err
		}
	}
	return out.Flush()
}

func object(members []string) string       { return "{" + strings.Join(members, ",") + "}" }
func member(name string, value any) string { return jsonOf(name) + ":" + jsonOf(value) }

// jsonOf writes a key's or a feature's value. The floats that JSON lacks become
// strings, as they do in grpcurl.
func jsonOf(value any) string {
	switch value := value.(type) {
	case float64:
		switch {
		case math.IsNaN(value):
			return `"NaN"`
		case math.IsInf(value, 1):
			return `"Infinity"`
		case math.IsInf(value, -1):
			return `"-Infinity"`
		}
	case []float64:
		elements := make([]string, len(value))
		for i, element := range value {
			elements[i] = jsonOf(element)
		}
		return "[" + strings.Join(elements, ",") + "]"
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // every other value of a store has a form in JSON
	return strings.TrimSuffix(text.String(), "\n")
}
