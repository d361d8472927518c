package features

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/featurepipe/featurepipe/schemas"
	"github.com/featurepipe/featurepipe/streaming/connector"
)

// What a view keeps in Redis. Every value but the set's is sealed.
//
//	fp:views                 the set of all views' names
//	fp:VIEW:writer           who may write, and what was written last
//	fp:VIEW:layout           how to read the rows
//	fp:VIEW:head             which generation is complete, and the view's clock
//	fp:VIEW:GENERATION:KEY   a row
const viewsKey = "fp:views"

func viewPrefix(view string) string            { return "fp:" + view + ":" }
func writerKey(view string) string             { return viewPrefix(view) + "writer" }
func layoutKey(view string) string             { return viewPrefix(view) + "layout" }
func headKey(view string) string               { return viewPrefix(view) + "head" }
func rowPrefix(view, generation string) string { return viewPrefix(view) + generation + ":" }

func rowPattern(view string) string {
	return rowPrefix(view, strings.Repeat("?", generationLength)) + "*"
}

// A head is read with every lookup. Without one, a missing row would look like a quiet key.
type head struct {
	Generation string
	Layout     uint32 // its checksum
	Clock      clock
}

var headCodec, _ = schemas.NewCodec[head]() // It has only numbers and text.

const redisVersion = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// seal ends the value in buf[from:] with the format's version and a checksum.
func seal(buf []byte, from int) []byte {
	buf = append(buf, redisVersion)
	return binary.LittleEndian.AppendUint32(buf, crc32.Checksum(buf[from:], castagnoli))
}

func checksumOf(sealed []byte) uint32 { return binary.LittleEndian.Uint32(sealed[len(sealed)-4:]) }

func unseal(key string, sealed []byte) ([]byte, error) {
	end := len(sealed) - 5
	if end < 0 || crc32.Checksum(sealed[:end+1], castagnoli) != checksumOf(sealed) {
		return nil, fmt.Errorf("the Redis key %q is damaged: its checksum does not match", key)
	} else if sealed[end] > redisVersion {
		return nil, connector.Permanent(fmt.Errorf("the Redis key %q has format version %d, and this release reads up to %d: use a newer one", key, sealed[end], redisVersion))
	}
	return sealed[:end], nil
}

func readHead(view, sealed string) (h head, err error) {
	value, err := unseal(headKey(view), []byte(sealed))
	if err == nil {
		_, err = headCodec.Decode(value, &h)
	}
	return h, err
}

func newRedisClient(address string) (*redis.Client, error) {
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	options, err := redis.ParseURL(address)
	if errors.As(err, new(*url.Error)) { // Its text would show the password.
		return nil, errors.New("the Redis URL is not of the form redis://[USER:PASSWORD@]HOST:PORT[/DB]")
	} else if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	options.ContextTimeoutEnabled, options.DialerRetries = true, 1
	return redis.NewClient(options), nil
}

var evictsAnyKey = regexp.MustCompile(`(?m)^maxmemory_policy:(allkeys-[a-z]+)`)

// checkEviction refuses a Redis that may drop rows, whose keys would then read as quiet.
func checkEviction(ctx context.Context, client *redis.Client) error {
	info, err := client.Info(ctx, "memory").Result()
	if err != nil {
		return fmt.Errorf("reach Redis at %s: %w", client.Options().Addr, err)
	}
	if policy := evictsAnyKey.FindStringSubmatch(info); policy != nil {
		return connector.Permanent(fmt.Errorf("the Redis at %s may evict features, as its maxmemory-policy is %s: set it to noeviction",
			client.Options().Addr, policy[1]))
	}
	return nil
}
