package schemas

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A shape is a parsed [Codec.Type]. That of a recursive type is a cycle.
type shape struct {
	form      shapeForm
	text      string // of a scalar, its name
	length    int    // of an array
	key, elem *shape
	fields    []shapeField
	// minSize is as binMinSize. Parts counts the values that lie in line in this one.
	minSize, parts int
}

type shapeForm uint8

const (
	shapeScalar shapeForm = iota
	shapeOptional
	shapeSlice
	shapeMap
	shapeArray
	shapeStruct
)

type shapeField struct {
	name, was string
	isNew     bool
	*shape
}

// A shapeNumber holds integers of up to so many binary digits exactly.
type shapeNumber struct {
	digits        int
	signed, float bool
}

// A "byte" is an element of bytes or of [N]byte. Unlike a uint8, it is stored as it is.
var shapeNumbers = map[string]shapeNumber{
	"int8": {7, true, false}, "int16": {15, true, false}, "int32": {31, true, false}, "int64": {63, true, false},
	"byte": {8, false, false}, "uint8": {8, false, false}, "uint16": {16, false, false}, "uint32": {32, false, false},
	"uint64": {64, false, false}, "float32": {24, true, true}, "float64": {53, true, true},
}

var shapeOtherScalars = []string{"bool", "complex64", "complex128", "string", "binary", "time"}

// Limits that no real type comes near keep a damaged shape from taking all memory.
const (
	shapeMaxDepth        = 1000
	shapeMaxSize         = 1 << 28
	shapeMaxPartsPerByte = 1024
)

const shapeName = `[\pL\p{Nd}_]+`

var shapeNamePattern = regexp.MustCompile("^" + shapeName)

func parseShape(text string) (*shape, error) {
	p := shapeParser{rest: text}
	s := p.shape()
	if p.rest != "" {
		p.fail("it should end")
	}
	if p.problem != "" {
		return nil, fmt.Errorf("the shape %.200q is invalid at byte %d: %s", text, len(text)-p.unread, p.problem)
	}
	return s, nil
}

// A shapeParser keeps its first problem, and sees no more text after it.
type shapeParser struct {
	rest    string
	outer   []*shape
	problem string
	unread  int
}

func (p *shapeParser) fail(problem string) {
	if p.problem == "" {
		p.problem, p.unread, p.rest = problem, len(p.rest), ""
	}
}

func (p *shapeParser) accept(token string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *shapeParser) expect(token string) {
	if !p.accept(token) {
		p.fail("expected " + token)
	}
}

func (p *shapeParser) name() string {
	name := shapeNamePattern.FindString(p.rest)
	if p.rest = p.rest[len(name):]; name == "" {
		p.fail("expected a name or a number")
	}
	return name
}

func (p *shapeParser) number(least, most int) int {
	n, err := strconv.Atoi(p.name())
	if err != nil || n < least || n > most {
		p.fail(fmt.Sprintf("expected a number from %d to %d", least, most))
		return 0
	}
	return n
}

func (p *shapeParser) shape() *shape {
	if p.accept("^") {
		return p.recursion()
	} else if len(p.outer) == shapeMaxDepth {
		p.fail(fmt.Sprintf("it is nested more than %d deep", shapeMaxDepth))
	}
	s, start := &shape{minSize: 1, parts: 1}, p.rest
	p.outer = append(p.outer, s)
	switch {
	case p.accept("?"):
		s.form = shapeOptional
		s.elem = p.shape()
	case p.accept("[]"):
		s.form = shapeSlice
		s.elem = p.shape()
	case p.accept("bytes"):
		s.form, s.elem = shapeSlice, &shape{text: "byte", minSize: 1, parts: 1}
	case p.accept("map["):
		s.form = shapeMap
		s.key = p.shape()
		p.expect("]")
		s.elem = p.shape()
	case p.accept("["):
		s.form, s.length = shapeArray, p.number(0, shapeMaxSize)
		p.expect("]")
		s.elem = p.shape()
	case p.accept("{"):
		s.form = shapeStruct
		p.fields(s)
	default:
		if name := p.name(); shapeNumbers[name].digits == 0 && !slices.Contains(shapeOtherScalars, name) {
			p.fail("there is no type " + name)
		}
	}
	s.text, p.outer = start[:len(start)-len(p.rest)], p.outer[:len(p.outer)-1]
	if s.measure(); s.minSize > shapeMaxSize || s.parts > min(shapeMaxSize, shapeMaxPartsPerByte*(s.minSize+1)) {
		p.fail("it is too large")
	}
	return s
}

func (p *shapeParser) fields(s *shape) {
	for p.problem == "" && !p.accept("}") {
		if len(s.fields) > 0 {
			p.expect(",")
		}
		field := shapeField{name: p.name()}
		if len(s.fields) > 0 && field.name <= s.fields[len(s.fields)-1].name {
			p.fail("the fields are out of order")
		}
		if field.isNew = p.accept("()"); !field.isNew && p.accept("(") {
			field.was = p.name()
			p.expect(")")
		}
		p.expect(":")
		field.shape = p.shape()
		s.fields = append(s.fields, field)
	}
}

func (p *shapeParser) recursion() *shape {
	cycle := p.outer[len(p.outer)-p.number(1, len(p.outer)):]
	if !slices.ContainsFunc(cycle, func(s *shape) bool { return s.form != shapeArray && s.form != shapeStruct }) {
		p.fail("it contains itself")
		return new(shape)
	}
	return cycle[0]
}

// measure may count a struct that is still being parsed as one byte, where it is held by
// another that it reaches through a pointer, slice or map. That keeps minSize a lower
// bound, and zero only for what takes no bytes.
func (s *shape) measure() {
	switch s.form {
	case shapeArray:
		s.minSize, s.parts = s.length*s.elem.minSize, 1+s.length*s.elem.parts
	case shapeStruct:
		s.minSize = 0
		for _, field := range s.fields {
			s.minSize, s.parts = s.minSize+field.minSize, s.parts+field.parts
		}
	}
}

// padded reports whether the elements of a slice or map would take no bytes.
func (s *shape) padded() bool { return s.elem.minSize == 0 && (s.key == nil || s.key.minSize == 0) }

// readLength starts on a slice or map.
func (s *shape) readLength(r *binReader) (length int, isNil bool) {
	n := r.uint()
	if n == 0 || !r.claim(n-1, 1) {
		return 0, true
	} else if s.padded() {
		r.take(n - 1)
	}
	return int(n - 1), false
}
