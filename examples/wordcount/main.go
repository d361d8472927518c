// Wordcount counts the words that arrive on a socket, in windows of five seconds.
// Start a server in one terminal, this program in another, and type into the first:
//
//	nc -l localhost 9999
//	go run ./examples/wordcount localhost:9999
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"
	"unicode"

	"github.com/featurepipe/featurepipe/streaming"
	"github.com/featurepipe/featurepipe/streaming/agg"
	"github.com/featurepipe/featurepipe/streaming/console"
	"github.com/featurepipe/featurepipe/streaming/window"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: wordcount HOST:PORT")
	}
	job := streaming.NewJob("wordcount")
	lines := streaming.FromArrivals(job, "lines", console.Socket(os.Args[1]))
	countWords(lines).To("print", console.Print[Count]())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// Drain prints the last window when the server hangs up.
	if err := job.Run(ctx, streaming.Config{Drain: true}); err != nil {
		log.Fatal(err)
	}
}

// A Count says how often a word came in the five seconds before End.
type Count struct {
	End   time.Time `json:"end"`
	Word  string    `json:"word"`
	Count int64     `json:"count"`
}

func countWords(lines streaming.DataStream[string]) streaming.DataStream[Count] {
	byWord := streaming.KeyBy(streaming.FlatMap(lines, split), func(word string) string { return word })
	counts := window.Aggregate(window.Tumbling(byWord, 5*time.Second), "counts", agg.Count[string]())
	return streaming.Map(counts, func(r window.Result[string, int64]) Count { return Count{r.End, r.Key, r.Value} })
}

func split(line string, emit func(string)) error {
	for field := range strings.FieldsSeq(strings.ToLower(line)) {
		if word := strings.TrimFunc(field, unicode.IsPunct); word != "" {
			emit(word)
		}
	}
	return nil
}
