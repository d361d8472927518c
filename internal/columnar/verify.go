package columnar

import (
	"encoding/binary"
	"errors"
	"io"

	flatbuffers "github.com/google/flatbuffers/go"
)

// Arrow allocates for the counts in a stored schema before it looks at them, and running out of
// memory cannot be recovered from. So the counts are checked first, at these offsets in Arrow's tables.
const (
	messageHeader, footerSchema  flatbuffers.VOffsetT = 8, 6
	schemaFields, schemaMetadata flatbuffers.VOffsetT = 6, 8
	fieldChildren, fieldMetadata flatbuffers.VOffsetT = 14, 16

	maxNesting    = 64
	maxSchemaSize = 64 << 20
)

var errSchema = errors.New("its Arrow schema is invalid")

// verifyMessage checks the schema with which a stream begins.
func verifyMessage(stream io.ReaderAt) error {
	var prefix [8]byte
	if _, err := stream.ReadAt(prefix[:], 0); err != nil {
		return errSchema
	} else if string(prefix[:4]) != streamStart { // before Arrow 0.15
		return verifySchema(stream, 4, int64(binary.LittleEndian.Uint32(prefix[:])), messageHeader)
	}
	return verifySchema(stream, 8, int64(binary.LittleEndian.Uint32(prefix[4:])), messageHeader)
}

// verifyFooter checks the schema with which an Arrow file ends.
func verifyFooter(s *stored) error {
	const trailer = 4 + len(ipcMagic)
	size := int64(binary.LittleEndian.Uint32(s.tail[len(s.tail)-trailer:]))
	return verifySchema(s, s.Size()-int64(trailer)-size, size, footerSchema)
}

// verifySchema may panic at an offset that points outside the schema.
func verifySchema(r io.ReaderAt, offset, size int64, slot flatbuffers.VOffsetT) error {
	if size > maxSchemaSize {
		return errSchema
	}
	data := make([]byte, size)
	if n, _ := r.ReadAt(data, offset); n < len(data) {
		return errSchema
	}
	root := flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}
	schema := flatbuffers.Table{Bytes: data, Pos: root.Indirect(root.Pos + flatbuffers.UOffsetT(root.Offset(slot)))}
	if room := len(data); !countsFit(schema, schemaFields, schemaMetadata, maxNesting, &room) {
		return errSchema
	}
	return nil
}

// countsFit reports whether the fields and metadata under a table are no more than room.
func countsFit(t flatbuffers.Table, fields, metadata flatbuffers.VOffsetT, depth int, room *int) bool {
	count := func(slot flatbuffers.VOffsetT) int {
		if at := t.Offset(slot); at != 0 {
			return t.VectorLen(flatbuffers.UOffsetT(at))
		}
		return 0
	}
	if *room -= count(fields) + count(metadata); *room < 0 || depth == 0 {
		return false
	}
	for i := range count(fields) {
		at := t.Vector(flatbuffers.UOffsetT(t.Offset(fields))) + flatbuffers.UOffsetT(i*flatbuffers.SizeUOffsetT)
		if !countsFit(flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(at)}, fieldChildren, fieldMetadata, depth-1, room) {
			return false
		}
	}
	return true
}
