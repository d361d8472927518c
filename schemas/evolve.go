package schemas

import (
	"fmt"
	"strings"
)

// A Converter rewrites stored values of one shape as another. It is safe for concurrent use.
type Converter struct {
	root            evolveStep
	changes         []string
	rewrites, drops bool
}

// NewConverter takes two results of [Codec.Type]. At any depth, it lets
//
//   - a field be added, as zero, or removed;
//   - a field be renamed, if it is tagged `featurepipe:"was=Old"`, and renamed back;
//   - a value become a pointer or an [Optional];
//   - a number take a type that holds all of its values exactly.
//
// Its error names any other change. So it does for a field removed from a map's key,
// which would merge entries, and for a struct that loses a field and gains one of the same
// type: that is taken for a rename, unless the gained one is tagged `featurepipe:"new"`.
func NewConverter(from, to string) (*Converter, error) { return NewConverterAt(from, to, "", nil) }

// A ConvertFunc does what [Converter.Convert] does.
type ConvertFunc func(dst, src []byte) (out, rest []byte, err error)

// NewConverterAt is [NewConverter], but leaves the values at a path to a function. Each
// step of the path is ".Field", "[]" for the elements of a collection, or "?" for what
// an Optional or a pointer holds.
func NewConverterAt(from, to, path string, convert ConvertFunc) (*Converter, error) {
	old, err := parseShape(from)
	if err != nil {
		return nil, err
	}
	now, err := parseShape(to)
	if err != nil {
		return nil, err
	}
	c := evolveCompiler{begun: map[evolvePair]*evolveStep{}, customAt: evolvePath(path), custom: convert}
	if c.root = c.step(old, now, ""); c.err != nil {
		return nil, c.err
	}
	return new(c.Converter), nil
}

// Convert appends the new form of the value at the start of src to dst, which must not
// overlap src, and returns the bytes after that value.
func (c *Converter) Convert(dst, src []byte) (out, rest []byte, err error) {
	e := evolution{binReader: binReader{src: src, unclaimed: len(src)}, dst: dst}
	if c.root(&e); e.err != nil {
		return dst, nil, e.err
	}
	return e.dst, src[e.pos:], nil
}

// Changes lists the differences, such as "field Note added". Shapes that differ only in
// their tags have none.
func (c *Converter) Changes() []string { return c.changes }

// Rewrites is false if the old bytes can be read as they are, as when an int32 becomes
// an int64 or a float32 a float64.
func (c *Converter) Rewrites() bool { return c.rewrites }

// Drops reports whether a field is removed.
func (c *Converter) Drops() bool { return c.drops }

// An evolution is one value on its way from one shape to another.
type evolution struct {
	binReader
	dst   []byte
	depth int
}

type evolveStep func(*evolution)

// An evolvePath leads to a part of a value, as for [NewConverterAt].
type evolvePath string

const evolveKey = "[key]"

func (p evolvePath) inKey() bool { return strings.Contains(string(p), evolveKey) }

func (p evolvePath) String() string {
	name := strings.TrimPrefix(strings.ReplaceAll(string(p), "?", ""), ".")
	switch name {
	case "":
		return "the value"
	case "[]":
		return "each element"
	case evolveKey:
		return "each key"
	}
	return "field " + name
}

type evolvePair struct {
	from, to *shape
	inKey    bool
}

// An evolveCompiler keeps its first error.
type evolveCompiler struct {
	Converter
	begun    map[evolvePair]*evolveStep // so that recursive shapes find their own steps
	customAt evolvePath
	custom   ConvertFunc
	depth    int
	err      error
}

func (c *evolveCompiler) fail(format string, args ...any) evolveStep {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
	return nil
}

func (c *evolveCompiler) note(rewrites bool, format string, args ...any) {
	c.changes, c.rewrites = append(c.changes, fmt.Sprintf(format, args...)), c.rewrites || rewrites
}

func (c *evolveCompiler) step(from, to *shape, path evolvePath) evolveStep {
	switch {
	case c.err != nil:
		return nil
	case c.depth > 2*shapeMaxDepth:
		return c.fail("the shapes recur too differently to be compared")
	case c.custom != nil && path == c.customAt:
		c.rewrites = true
		return evolveWith(c.custom)
	}
	pair := evolvePair{from, to, path.inKey()}
	step := c.begun[pair]
	if step == nil {
		step = new(evolveStep)
		c.begun[pair] = step
		c.depth++
		*step = c.compile(from, to, path)
		c.depth--
	}
	return func(e *evolution) {
		if e.depth++; e.depth > shapeMaxValueDepth {
			e.fail(errBinTooDeep)
		} else if e.err == nil {
			(*step)(e)
		}
		e.depth--
	}
}

func evolveWith(convert ConvertFunc) evolveStep {
	return func(e *evolution) {
		if e.err != nil {
			return
		} else if out, rest, err := convert(e.dst, e.src[e.pos:]); err != nil {
			e.fail(err)
		} else {
			e.dst, e.pos = out, len(e.src)-len(rest)
		}
	}
}

func (c *evolveCompiler) compile(from, to *shape, path evolvePath) evolveStep {
	switch {
	case to.form == shapeOptional && from.form != shapeOptional && to.holdsValue():
		c.note(true, "%v made optional", path)
		elem := c.step(from, to.elem, path+"?")
		return func(e *evolution) {
			e.dst = binAppendBool(e.dst, true)
			elem(e)
		}
	case from.form != to.form || from.length != to.length:
	case from.form == shapeOptional:
		elem := c.step(from.elem, to.elem, path+"?")
		return func(e *evolution) {
			valid := e.bool()
			if e.dst = binAppendBool(e.dst, valid); valid {
				elem(e)
			}
		}
	case from.form == shapeStruct:
		return c.structure(from, to, path)
	case from.form != shapeScalar:
		return c.collection(from, to, path)
	case from.text == to.text:
		return evolveCopy(from.text)
	case evolveWidens(from.text, to.text):
		widen, rewrites := evolveWiden(from.text, to.text)
		c.note(rewrites, "%v widened from %s to %s", path, from.text, to.text)
		return widen
	}
	return c.fail("%v was %.200s, and cannot become %.200s", path, from.text, to.text)
}

// holdsValue is false for a pointer that can only ever point to pointers.
func (s *shape) holdsValue() bool {
	for range shapeMaxDepth {
		if s = s.elem; s.form != shapeOptional {
			return true
		}
	}
	return false
}

func (c *evolveCompiler) collection(from, to *shape, path evolvePath) evolveStep {
	key := func(*evolution) {}
	if from.form == shapeMap {
		key = c.step(from.key, to.key, path+evolveKey)
	}
	elem := c.step(from.elem, to.elem, path+"[]")
	rawBytes := from.elem.text == "byte" && to.elem.text == "byte" && from.key == nil && path+"[]" != c.customAt
	return func(e *evolution) {
		length, isNil := from.length, false
		if from.form != shapeArray {
			length, isNil = from.readLength(&e.binReader)
			if e.dst = binAppendLength(e.dst, length, isNil); to.padded() {
				e.dst = append(e.dst, make([]byte, length)...)
			}
		}
		if rawBytes {
			e.dst = append(e.dst, e.take(uint64(length))...)
			return
		}
		for i := 0; i < length && e.err == nil; i++ {
			key(e)
			elem(e)
		}
	}
}
