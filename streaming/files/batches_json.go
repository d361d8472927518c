package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"github.com/go-faster/jx"

	"github.com/featurepipe/featurepipe/schemas"
)

// maxMembers keeps objects with ever new names from filling memory.
const maxMembers = 4096

var errNotObject = errors.New("not a JSON object: write one object a line")

// members cuts JSON objects into cells.
type members struct {
	rows      *Rows
	places    map[string]int // in the header, by a name's JSON
	cells     []string
	constants []string // what each cell is in an object without its member
	tokens    jx.Decoder
}

func (r *Rows) startObjects(f File, sample []byte) error {
	type anyObject struct{ Unused *string }
	if _, err := newFormat[anyObject](input{}, Options{}, sample); err != nil {
		return err
	}
	m := &members{rows: r, places: map[string]int{}}
	for line := range bytes.Lines(sample) {
		_, _, _ = m.read(line) // for the names; Next reports what is wrong
	}
	if r.read = m.read; r.Header == nil {
		return nil
	}
	for i, name := range r.Header {
		m.constants[i] = constantJSON(f, name)
	}
	names, _ := f.Partitions(r.Header)
	for _, name := range names {
		m.add(name, constantJSON(f, name))
	}
	return nil
}

// constantJSON returns the partition of the given name as JSON, or nothing.
func constantJSON(f File, name string) string {
	for key, value := range f.Options.Constants {
		if n, _ := strconv.ParseInt(value.Value, 10, 64); !value.Valid || !schemas.SameName(key, name) {
			continue
		} else if strconv.FormatInt(n, 10) == value.Value {
			return value.Value
		}
		quoted, _ := json.Marshal(value.Value) // a string always marshals
		return string(quoted)
	}
	return ""
}

func (m *members) add(name, constant string) {
	m.rows.Header, m.cells, m.constants = append(m.rows.Header, name), append(m.cells, ""), append(m.constants, constant)
}

func (m *members) read(line []byte) ([]string, int, error) {
	data := bytes.TrimSpace(trimLine(line))
	if len(data) == 0 {
		return nil, len(line), errNoRecord
	}
	clear(m.cells)
	err := m.cut(data)
	if err == errNotObject {
		if cause := json.Unmarshal(data, new(json.RawMessage)); cause != nil {
			err = fmt.Errorf("invalid JSON (%w): correct the line, or complete it if it is cut off", cause)
		}
	}
	for i, cell := range m.cells {
		if cell == "" {
			m.cells[i] = m.constants[i]
		}
	}
	return m.cells, len(line), err
}

// cut fills the cells. It takes the object apart itself, as the tokenizer refuses Python's NaN.
func (m *members) cut(object []byte) error {
	if object[0] != '{' || object[len(object)-1] != '}' {
		return errNotObject
	}
	for rest, more := bytes.TrimSpace(object[1:len(object)-1]), false; more || len(rest) > 0; {
		var name, value string
		if name, rest = m.token(rest); !strings.HasPrefix(name, `"`) || len(rest) == 0 || rest[0] != ':' {
			return errNotObject
		}
		value, rest = m.token(bytes.TrimSpace(rest[1:]))
		if more = len(rest) > 0; value == "" || more && rest[0] != ',' {
			return errNotObject
		} else if more {
			rest = bytes.TrimSpace(rest[1:])
		}
		place, known := m.places[name]
		if !known {
			if len(m.places) == maxMembers {
				return fmt.Errorf("the objects have over %d different names: put those that vary inside one member", maxMembers)
			}
			place = m.place(name, object)
			m.places[strings.Clone(name)] = place
		}
		if m.cells[place] != "" {
			return fmt.Errorf("the object has %s twice: rename or remove one", name)
		}
		m.cells[place] = value
	}
	return nil
}

// token returns the JSON value that data begins with, if there is one, and what follows it.
func (m *members) token(data []byte) (string, []byte) {
	size := len("NaN")
	if !bytes.HasPrefix(data, []byte("NaN")) {
		m.tokens.ResetBytes(data)
		raw, _ := m.tokens.Raw() // nothing, if it is invalid
		size = len(raw)
	}
	return unsafe.String(unsafe.SliceData(data), size), bytes.TrimSpace(data[size:])
}

// place finds the column for a new spelling: one of the same name, unless the object has both.
func (m *members) place(quoted string, object []byte) int {
	name, _ := jx.DecodeStr(quoted).Str() // token has validated it
	for i, known := range m.rows.Header {
		if known == name || schemas.SameName(known, name) && !bytes.Contains(object, []byte(`"`+known+`"`)) {
			return i
		}
	}
	m.add(name, "")
	return len(m.cells) - 1
}
