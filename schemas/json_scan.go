package schemas

import (
	"strings"

	"github.com/go-faster/jx"
)

// A jsonScanner finds the value of each field in a JSON object. Producers repeat
// their layout, so it expects each member to be followed by the one that followed it
// last time, and then steps over punctuation and name with one comparison.
type jsonScanner struct {
	*recordPlan
	values  []jsonValue // by field
	start   jsonMember  // stands before the first member
	members map[string]*jsonMember
	tokens  jx.Decoder
}

// A jsonMember is a name as one producer writes it.
type jsonMember struct {
	lead  string // all between the previous value and this one, such as `, "price": `
	field int
	match recordMatch
	next  *jsonMember
}

type jsonValue struct {
	start, end int
	form       jsonForm
	match      recordMatch
}

type jsonForm uint8

const (
	jsonAbsent jsonForm = iota
	jsonNull
	jsonNaN  // not JSON, but Python writes it for a missing value
	jsonBare // a number, true or false
	jsonString
	jsonEscaped
	jsonNested
)

// The limits keep input with ever new names from filling memory.
const (
	jsonMaxMembers = 1024
	jsonMaxLead    = 256
)

func newJSONScanner(plan *recordPlan) jsonScanner {
	// Room to spare keeps the values, which change all the time, off other objects' cache lines.
	values := make([]jsonValue, len(plan.fields)+8)[4 : 4+len(plan.fields)]
	return jsonScanner{recordPlan: plan, values: values, members: map[string]*jsonMember{}}
}

// scan fills s.values, and reports whether data is exactly one object.
func (s *jsonScanner) scan(data []byte) bool {
	clear(s.values)
	text := viewText(data)
	previous, i := &s.start, 0
	for {
		member := previous.next
		if member == nil || !strings.HasPrefix(text[i:], member.lead) {
			if closesJSON(text, i) {
				return true
			}
			if member = s.member(data, i); member == nil {
				return false
			}
			previous.next = member
		}
		start := skipJSONSpace(text, i+len(member.lead))
		end, form := s.value(data, start)
		if form == jsonAbsent {
			return false
		}
		if member.match != recordNoMatch && member.match >= s.values[member.field].match {
			s.values[member.field] = jsonValue{start, end, form, member.match}
		}
		previous, i = member, end
	}
}

// closesJSON reports whether all that remains from i on is the end of the object.
func closesJSON(text string, i int) bool {
	if i == 0 {
		if i = skipJSONSpace(text, 0) + 1; i > len(text) || text[i-1] != '{' {
			return false
		}
	}
	i = skipJSONSpace(text, i)
	return i < len(text) && text[i] == '}' && skipJSONSpace(text, i+1) == len(text)
}

// member reads the lead that begins at from, or returns nil if there is none.
func (s *jsonScanner) member(data []byte, from int) *jsonMember {
	text, opener := viewText(data), byte(',')
	if from == 0 {
		opener = '{'
	}
	i := skipJSONSpace(text, from)
	if i == len(text) || text[i] != opener {
		return nil
	}
	start := skipJSONSpace(text, i+1)
	end, form := s.value(data, start)
	colon := skipJSONSpace(text, end)
	if form != jsonString && form != jsonEscaped || colon == len(text) || text[colon] != ':' {
		return nil
	}
	lead := text[from : colon+1]
	if member := s.members[lead]; member != nil {
		return member
	}
	name, _ := jx.DecodeBytes(data[start:end]).Str() // value has validated it
	member := &jsonMember{lead: strings.Clone(lead)}
	member.field, member.match = s.find(name)
	if len(s.members) == jsonMaxMembers || len(lead) > jsonMaxLead {
		clear(s.members)
		s.start.next = nil
	}
	s.members[member.lead] = member
	return member
}

// value returns the end and form of the value at start, or jsonAbsent if it is invalid.
// It steps over plain decimals and strings itself, and leaves the rest to the tokenizer.
func (s *jsonScanner) value(data []byte, start int) (int, jsonForm) {
	text := viewText(data)
	if start == len(text) {
		return start, jsonAbsent
	}
	form := jsonBare
	switch first := text[start]; {
	case '1' <= first && first <= '9':
		end := skipTextDigits(text, start+1)
		if end+1 < len(text) && text[end] == '.' && text[end+1]-'0' <= 9 {
			end = skipTextDigits(text, end+2)
		}
		if end < len(text) && text[end] != 'e' && text[end] != 'E' {
			return end, jsonBare
		}
	case first == '"':
		for i := start + 1; i < len(text) && text[i] >= ' ' && text[i] != '\\'; i++ {
			if text[i] == '"' {
				return i + 1, jsonString
			}
		}
		form = jsonEscaped
	case first == 'n':
		form = jsonNull
	case first == '{' || first == '[':
		form = jsonNested
	case strings.HasPrefix(text[start:], "NaN"):
		return start + len("NaN"), jsonNaN
	}
	s.tokens.ResetBytes(data[start:])
	raw, err := s.tokens.Raw()
	s.tokens.ResetBytes(nil)
	if err != nil {
		return start, jsonAbsent
	}
	return start + len(raw), form
}

func skipJSONSpace(text string, i int) int {
	for i < len(text) && text[i] <= ' ' && (text[i] == ' ' || text[i] == '\t' || text[i] == '\r' || text[i] == '\n') {
		i++
	}
	return i
}
