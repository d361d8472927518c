package table

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/go-faster/jx"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/files"
)

// A textPart is a file of CSV, TSV or JSON Lines.
type textPart struct {
	*layout
	rows  *files.Rows
	cells []cellBuilder
	room  int // the rows that the last chunk had
}

func openText(l *layout) (part, error) {
	rows, err := l.file.Rows(l.fits)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.file.Path, err)
	}
	l.json, l.commas = rows.Separator == 0, rows.Separator != 0 && rows.Separator != ','
	p := &textPart{layout: l, rows: rows}
	if err := p.grow(0); err != nil {
		rows.Close()
		return nil, fmt.Errorf("%s: %w", l.file.Path, err)
	}
	return p, nil
}

func (p *textPart) close() { p.rows.Close() }

// grow adds the header's new columns to a chunk that has so many rows already.
func (p *textPart) grow(rows int) error {
	err := p.extend(p.rows.Header)
	for i := len(p.cells); i < len(p.columns); i++ {
		p.cells = append(p.cells, p.newCellBuilder(i))
		for range rows {
			p.cells[i].addNull()
		}
	}
	return err
}

func (p *textPart) next() (*Keys, chunk, error) {
	keys := newKeys(p.need, p.room)
	for size := 0; keys.Rows < chunkRows && size < chunkBytes; keys.Rows++ {
		cells, err := p.rows.Next()
		if err == io.EOF {
			break
		}
		if err == nil && len(cells) > len(p.cells) {
			err = p.grow(keys.Rows)
		}
		if err == nil {
			err = p.add(keys, cells)
		}
		if err != nil {
			return nil, chunk{}, fmt.Errorf("%s: line %d: %w", p.file.Path, p.rows.Line, err)
		}
		for _, cell := range cells {
			size += max(len(cell), 8)
		}
	}
	if p.room = keys.Rows; keys.Rows == 0 {
		if err := p.fits(p.rows.Header); err != nil && p.rows.Header != nil { // no object had the member
			return nil, chunk{}, fmt.Errorf("%s: %w", p.file.Path, err)
		}
		return nil, chunk{}, io.EOF
	}
	arrays := make([]arrow.Array, len(p.cells))
	for i := range p.cells {
		arrays[i] = p.cells[i].finish()
	}
	return keys, newChunk(p.layout, arrays, keys.Rows), nil
}

func (p *textPart) add(keys *Keys, cells []string) error {
	for i, cell := range cells {
		p.cells[i].begin(cell)
	}
	for i, at := range p.keys {
		key, typ := &keys.Columns[i], p.need[i].Type
		if at < 0 {
			if key.addNull(typ) != nil {
				return p.fits(p.rows.Header)
			}
		} else if err := p.cells[at].readKey(key, typ, cells[at], p.rows.Marks); err != nil {
			return fmt.Errorf("column %q: %w", p.rows.Header[at], err)
		}
	}
	for i := range cells {
		if err := p.cells[i].end(); err != nil {
			return fmt.Errorf("column %q: %w", p.rows.Header[i], err)
		}
	}
	return nil
}

var errNested = errors.New("an object or array where one value is expected: give the key a member of its own")

// readKey adds the present cell, as it was written, to a key.
func (b *cellBuilder) readKey(key *KeyColumn, typ, cell string, marks schemas.DecimalMarks) error {
	switch json := b.layout.json; {
	case b.isInt && typ == intKey:
		key.addInt(b.n)
		return nil
	case b.isInt && typ == timeKey && b.layout.file.Options.TimeFormat == "":
		t, err := schemas.EpochTime(b.n)
		key.addInt(t.UnixMilli())
		return err
	case cell == "", json && (cell == "null" || cell == "NaN"):
		return key.addNull(typ)
	case !json:
	case cell[0] == '{' || cell[0] == '[':
		return errNested
	case cell[0] == '"':
		cell = unquote(cell)
	case typ == stringKey:
		cell = schemas.WholeNumberText(cell)
	}
	t, err := key.addText(typ, cell, marks, &b.layout.times)
	switch last := len(key.Valid) - 1; {
	case err != nil || typ == stringKey:
	case typ == timeKey:
		b.sawTime(cell, t)
	case !key.Valid[last]:
		b.cell = ""
	case typ == uintKey && key.Ints[last] < 0:
		b.cell = strconv.FormatUint(uint64(key.Ints[last]), 10)
	default:
		b.n, b.isInt = key.Ints[last], true
	}
	return err
}

// unquote returns the text of a JSON string that is known to be valid.
func unquote(quoted string) string {
	if strings.Contains(quoted, `\`) {
		text, _ := jx.DecodeStr(quoted).Str()
		return text
	}
	return quoted[1 : len(quoted)-1]
}
