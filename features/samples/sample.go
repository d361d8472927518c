// Package samples keeps a sample of what a store served, for backfill.Audit to check.
//
// A directory of samples holds JSON Lines files. Any number of processes may write,
// read and erase in it at once.
package samples

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-faster/jx"

	"github.com/featurepipe/featurepipe/features"
)

// A Sample is one key of one view, as it was served.
type Sample struct {
	Job, View string
	Key       []Column
	// Time is the moment that the values are for, and Served is when they were given.
	Time, Served time.Time
	Features     []Feature
}

// A Column is one part of a key. Its Value is a string, an int64, or a uint64 that is
// too large for one.
type Column struct {
	Name  string
	Value any
}

// A Feature is a value, with its entry in the catalogue apart from the Aggregate.
type Feature struct {
	features.FeatureInfo
	Status features.Status
	// Value has one of the types of a [features.Row].
	Value any
}

const (
	format   = 1
	opening  = `{"format":`
	sealSize = len(`,"crc32":"00000000"}`)
	// maxLine is the size of the largest sample.
	maxLine = 4 << 20
)

func appendSeal(dst, body []byte) []byte {
	return fmt.Appendf(dst, `,"crc32":"%08x"}`, crc32.ChecksumIEEE(body))
}

// appendLine writes times and durations in milliseconds.
func (s *Sample) appendLine(dst []byte) []byte {
	e := jx.GetEncoder()
	defer jx.PutEncoder(e)
	member := func(name string, value any) {
		e.FieldStart(name)
		encodeValue(e, reflect.ValueOf(value))
	}
	e.ObjStart()
	member("format", format)
	member("job", s.Job)
	member("view", s.View)
	e.FieldStart("key")
	e.ObjStart()
	for _, column := range s.Key {
		member(column.Name, column.Value)
	}
	e.ObjEnd()
	member("time", s.Time.UnixMilli())
	member("served", s.Served.UnixMilli())
	e.FieldStart("features")
	e.ArrStart()
	for _, f := range s.Features {
		e.ObjStart()
		member("name", f.Name)
		member("version", f.Version)
		member("type", f.Type)
		member("window", f.Window.Milliseconds())
		member("hop", f.Hop.Milliseconds())
		if !f.Since.IsZero() {
			member("since", f.Since.UnixMilli())
		}
		member("status", f.Status.String())
		member("value", f.Value)
		e.ObjEnd()
	}
	e.ArrEnd()
	return append(appendSeal(append(dst, e.Bytes()...), e.Bytes()), '\n')
}

// encodeValue loses nothing: a float that JSON lacks is text, and text that is not
// UTF-8 is {"base64": ...}.
func encodeValue(e *jx.Encoder, v reflect.Value) {
	switch kind := v.Kind(); {
	case !v.IsValid():
		e.Null()
	case v.CanInt():
		e.Int64(v.Int())
	case v.CanUint():
		e.UInt64(v.Uint())
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		e.Str(fmt.Sprint(v.Float()))
	case v.CanFloat():
		e.Float64(v.Float())
	case kind == reflect.Bool:
		e.Bool(v.Bool())
	case kind == reflect.String && utf8.ValidString(v.String()):
		e.Str(v.String())
	case kind == reflect.String:
		e.ObjStart()
		e.FieldStart("base64")
		e.Base64([]byte(v.String()))
		e.ObjEnd()
	default:
		e.ArrStart()
		for i := range v.Len() {
			encodeValue(e, v.Index(i))
		}
		e.ArrEnd()
	}
}

// parseLine takes a line without its end.
func parseLine(line []byte) (s Sample, err error) {
	rest, isSample := bytes.CutPrefix(line, []byte(opening))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	version, err := strconv.Atoi(string(digits))
	switch body := line[:max(len(line)-sealSize, 0)]; {
	case !isSample || err != nil:
		return s, errors.New("it is not a sample; remove the line")
	case version != format:
		return s, fmt.Errorf("it has format %d, and this program reads format %d; use a newer one", version, format)
	case !bytes.Equal(line[len(body):], appendSeal(nil, body)):
		return s, errors.New("it is damaged or was edited, as its checksum does not match; remove the line")
	}
	err = jx.DecodeBytes(line).ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "job":
			s.Job, err = decodeString(d)
		case "view":
			s.View, err = decodeString(d)
		case "time":
			s.Time, err = decodeTime(d)
		case "served":
			s.Served, err = decodeTime(d)
		case "key":
			err = d.Obj(func(d *jx.Decoder, name string) error {
				value, err := decodeKeyPart(d)
				s.Key = append(s.Key, Column{name, value})
				return err
			})
		case "features":
			s.Features, err = decodeList(d, decodeFeature)
		default:
			err = d.Skip()
		}
		return err
	})
	return s, err
}

func decodeFeature(d *jx.Decoder) (f Feature, err error) {
	err = d.ObjBytes(func(d *jx.Decoder, name []byte) (err error) {
		switch string(name) {
		case "name":
			f.Name, err = d.Str()
		case "version":
			f.Version, err = d.Int()
		case "type":
			f.Type, err = d.Str()
		case "window":
			f.Window, err = decodeDuration(d)
		case "hop":
			f.Hop, err = decodeDuration(d)
		case "since":
			f.Since, err = decodeTime(d)
		case "status":
			f.Status, err = decodeStatus(d)
		case "value":
			f.Value, err = decodeValue(d, f.Type)
		default:
			err = d.Skip()
		}
		return err
	})
	return f, err
}

func decodeValue(d *jx.Decoder, typeName string) (any, error) {
	if d.Next() == jx.Null {
		return nil, d.Null()
	}
	element, isList := strings.CutPrefix(typeName, "[]")
	switch element {
	case "int64":
		return decodeOneOrList(d, isList, (*jx.Decoder).Int64)
	case "uint64":
		return decodeOneOrList(d, isList, (*jx.Decoder).UInt64)
	case "float64":
		return decodeOneOrList(d, isList, decodeFloat)
	case "bool":
		return decodeOneOrList(d, isList, (*jx.Decoder).Bool)
	}
	return decodeOneOrList(d, isList, decodeString)
}

func decodeOneOrList[V any](d *jx.Decoder, isList bool, decode func(*jx.Decoder) (V, error)) (any, error) {
	if isList {
		return decodeList(d, decode)
	}
	return decode(d)
}

func decodeList[V any](d *jx.Decoder, decode func(*jx.Decoder) (V, error)) ([]V, error) {
	list := []V{}
	err := d.Arr(func(d *jx.Decoder) error {
		element, err := decode(d)
		list = append(list, element)
		return err
	})
	return list, err
}

func decodeKeyPart(d *jx.Decoder) (any, error) {
	if d.Next() != jx.Number {
		return decodeString(d)
	}
	digits, err := d.Raw()
	if err != nil {
		return nil, err
	} else if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		return n, nil
	}
	return strconv.ParseUint(string(digits), 10, 64)
}

func decodeString(d *jx.Decoder) (text string, err error) {
	if d.Next() != jx.Object {
		return d.Str()
	}
	err = d.ObjBytes(func(d *jx.Decoder, _ []byte) error {
		raw, err := d.Base64()
		text = string(raw)
		return err
	})
	return text, err
}

func decodeFloat(d *jx.Decoder) (float64, error) {
	text, err := d.Raw()
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.Trim(string(text), `"`), 64)
}

func decodeTime(d *jx.Decoder) (time.Time, error) {
	millis, err := d.Int64()
	return time.UnixMilli(millis).UTC(), err
}

func decodeDuration(d *jx.Decoder) (time.Duration, error) {
	millis, err := d.Int64()
	return time.Duration(millis) * time.Millisecond, err
}

func decodeStatus(d *jx.Decoder) (features.Status, error) {
	name, err := d.StrBytes()
	for status := features.Present; status <= features.Warming; status++ {
		if status.String() == string(name) {
			return status, nil
		}
	}
	return 0, err
}
