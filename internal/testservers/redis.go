package testservers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Redis returns the URL of an empty server that belongs to the test alone.
func Redis(t testing.TB) string {
	t.Helper()
	return NewRedisServer(t).URL
}

// A RedisServer can be killed, and started again at the same URL.
type RedisServer struct {
	URL string
	// Kill ends the server, which loses all that it holds.
	Kill func()

	t    testing.TB
	port int
}

// NewRedisServer starts an empty server.
func NewRedisServer(t testing.TB) *RedisServer {
	t.Helper()
	port := freePort(t)
	s := &RedisServer{URL: "redis://" + loopback(port), t: t, port: port}
	s.Start(RedisDump{})
	return s
}

// A RedisDump is what a server held at some time. The zero value is empty.
type RedisDump struct {
	file []byte // of a real server

	values map[string]string // of a fake one
	sets   map[string][]string
}

// Start starts a killed server from a dump.
func (s *RedisServer) Start(from RedisDump) {
	s.t.Helper()
	if !Real() {
		s.startFake(from)
		return
	}
	dir := s.t.TempDir()
	if from.file != nil {
		require.NoError(s.t, os.WriteFile(filepath.Join(dir, "dump.rdb"), from.file, 0o600))
	}
	s.Kill = launch(s.t, "Ready to accept connections", setting(s.t, envRedisServer),
		"--bind", "127.0.0.1", "--port", strconv.Itoa(s.port), "--save", "", "--dir", dir)
}

func (s *RedisServer) startFake(from RedisDump) {
	fake := miniredis.NewMiniRedis()
	for key, value := range from.values {
		require.NoError(s.t, fake.Set(key, value))
	}
	for key, members := range from.sets {
		_, err := fake.SetAdd(key, members...)
		require.NoError(s.t, err)
	}
	require.NoError(s.t, fake.StartAddr(loopback(s.port)))
	s.Kill = fake.Close
	s.t.Cleanup(fake.Close)
	fake.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		if command != "INFO" || len(args) != 1 || !strings.EqualFold(args[0], "memory") {
			return false
		}
		peer.WriteBulk("# Memory\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n")
		return true
	})
}

// Dump saves what the server holds. A fake one saves only strings and sets, key by key.
func (s *RedisServer) Dump() RedisDump {
	s.t.Helper()
	ctx, client := s.t.Context(), redis.NewClient(&redis.Options{Addr: loopback(s.port), ReadTimeout: patience})
	defer client.Close()
	if Real() {
		require.NoError(s.t, client.Save(ctx).Err())
		file, err := os.ReadFile(filepath.Join(client.ConfigGet(ctx, "dir").Val()["dir"], "dump.rdb"))
		require.NoError(s.t, err)
		return RedisDump{file: file}
	}
	dump := RedisDump{values: map[string]string{}, sets: map[string][]string{}}
	keys, err := client.Keys(ctx, "*").Result()
	require.NoError(s.t, err)
	for _, key := range keys {
		if dump.values[key], err = client.Get(ctx, key).Result(); redis.HasErrorPrefix(err, "WRONGTYPE") {
			delete(dump.values, key)
			dump.sets[key], err = client.SMembers(ctx, key).Result()
		}
		require.NoError(s.t, err)
	}
	return dump
}
