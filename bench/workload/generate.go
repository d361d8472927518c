package workload

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// A Size says how much data to make. Users and Items are populations, of which the
// least popular may have no event.
type Size struct{ Events, Users, Items uint64 }

// Sizes are the data sets that figures are quoted for.
var Sizes = map[string]Size{
	"small": {Events: 200_000, Users: 20_000, Items: 4_000},
	"large": {Events: 10_000_000, Users: 1_000_000, Items: 200_000},
}

const (
	startMillis    = 1_767_225_600_000 // 2026-01-01T00:00:00Z
	spanMillis     = 10 * 86_400_000
	disorderMillis = 5_000
	skew           = 1.1 // the Zipf exponent of users and items
	spineEvery     = 10
)

// Generate writes events.csv, events.jsonl and spine.csv, the same for the same size.
func Generate(dir string, size Size) (err error) {
	var out [3]io.Writer
	for i, name := range []string{"events.csv", "events.jsonl", "spine.csv"} {
		file, createErr := os.Create(filepath.Join(dir, name))
		if createErr != nil {
			return createErr
		}
		buffer := bufio.NewWriterSize(file, 1<<20) // It keeps its first error for Flush.
		defer func() { err = errors.Join(err, buffer.Flush(), file.Close()) }()
		out[i] = buffer
	}
	size.write(out[0], out[1], out[2])
	return nil
}

func (s Size) write(csv, jsonl, spine io.Writer) {
	fmt.Fprintln(csv, "user_id,item_id,category_id,behavior,price,ts")
	fmt.Fprintln(spine, "row_id,user_id,item_id,ts,label")

	r := rand.New(rand.NewPCG(1, 0))
	userRank := rand.NewZipf(r, skew, 1+float64(s.Users)/200, s.Users-1)
	itemRank := rand.NewZipf(r, skew, 10, s.Items-1)
	step := spanMillis / float64(s.Events)
	rows := 0
	for i := range s.Events {
		user, item := scatter(userRank.Uint64()), scatter(itemRank.Uint64())
		category := item % 997
		cents := 100 + item%20_000 + r.Uint64N(500)
		behavior := pick(r.IntN(100))
		ts := startMillis + disorderMillis + int64(float64(i)*step) - r.Int64N(disorderMillis)
		fmt.Fprintf(csv, "%d,%d,%d,%s,%d.%02d,%d\n", user, item, category, behavior, cents/100, cents%100, ts)
		fmt.Fprintf(jsonl, `{"user_id":%d,"item_id":%d,"category_id":%d,"behavior":%q,"price":%d.%02d,"ts":%d}`+"\n",
			user, item, category, behavior, cents/100, cents%100, ts)
		// A spine row shares its timestamp with its own event, so a leak of the label shows.
		if r.IntN(spineEvery) == 0 {
			label := 0
			if behavior != "pv" {
				label = 1
			}
			fmt.Fprintf(spine, "%d,%d,%d,%d,%d\n", rows, user, item, ts, label)
			rows++
		}
	}
}

// scatter maps a popularity rank to an id, one to one, so that ids say nothing about popularity.
func scatter(rank uint64) uint64 { return (rank+1)*2_654_435_761%4_294_967_291 + 1 }

func pick(percent int) string {
	switch {
	case percent < 89:
		return "pv"
	case percent < 95:
		return "cart"
	case percent < 98:
		return "fav"
	default:
		return "buy"
	}
}
