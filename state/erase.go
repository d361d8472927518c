package state

import "context"

// CopyTo fills an empty database that has the same tables, and counts the rows that it
// leaves out. Erased is given the encoding of each row's key, which may have a suffix.
//
// Deleting and compacting would not do: a key could stay in a file that is only moved
// down, and in Pebble's record of the bounds of files that it once had.
func (db *DB) CopyTo(ctx context.Context, to *DB, erased func(table string) func(key []byte) bool) (left int64, err error) {
	const fileSize = 32 << 20
	for table, info := range db.tables {
		isErased, start := erased(table), 1
		if info.Type == (noValue{}).Type() {
			start += 8 // the time
		}
		for group := 0; group < Groups; {
			err := to.Import(table, func(put func(key, value []byte) error) (err error) {
				for size := 0; group < Groups && size < fileSize && err == nil && ctx.Err() == nil; group++ {
					err = db.Rows(table, []byte{byte(group)}, func(key, value []byte) error {
						if isErased(key[start:]) {
							left++
							return nil
						}
						size += len(key) + len(value)
						return put(key, value)
					})
				}
				return err
			})
			if err != nil {
				return 0, err
			} else if ctx.Err() != nil {
				return 0, context.Cause(ctx)
			}
		}
	}
	return left, nil
}
