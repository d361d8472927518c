package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/featurepipe/featurepipe/features"
	"github.com/featurepipe/featurepipe/features/samples"
	"github.com/featurepipe/featurepipe/serving"
)

type serveCommand struct {
	Job string `placeholder:"NAME" help:"The job whose custom aggregates to serve. Default: all in this program."`
	serveFlags
}

func (serveCommand) Help() string {
	return `With --data it asks the running job, or else reads the newest checkpoint, and follows the job
as it starts and stops. It listens on 127.0.0.1:7070 unless --grpc says otherwise.

Examples:

    $0 serve --data data
    $0 serve --redis redis://localhost:6379 --grpc 127.0.0.1:9000`
}

const featureserveHelp = `Serve a job's features over gRPC, on 127.0.0.1:7070 unless --grpc says otherwise.

It needs none of the job's code. Custom aggregates do, so the serve command of the job's own
program answers for those.

Examples:

    featureserve --data data
    featureserve --redis redis://localhost:6379 --grpc 127.0.0.1:9000`

func (c *serveCommand) Run(ctx context.Context, a *app) error { return c.serve(ctx, a, c.Job) }

// serveFlags are also the whole command line of featureserve.
type serveFlags struct {
	storeFlags
	serverFlags `group:"Serving"`
	sampleFlags
}

func (f *serveFlags) Run(ctx context.Context, a *app) error { return f.serve(ctx, a, "") }

func (f *serveFlags) serve(ctx context.Context, a *app, job string) (err error) {
	server, err := f.listen(f.GRPC)
	if err != nil {
		return err
	}
	store, err := f.open(ctx, a, job)
	if err != nil {
		return errors.Join(err, server.Close())
	}
	sampled, endSampling, err := f.sample(a, store)
	if err != nil {
		return errors.Join(err, server.Close(), store.Close())
	}
	a.log.Info("serving gRPC", "addr", server.Addr())
	err = server.Serve(samples.Exempt(ctx), sampled)
	endSampling()
	return errors.Join(err, store.Close())
}

// storeFlags say where a job's features are.
type storeFlags struct {
	Data  string `group:"Store (one of these)" xor:"store" required:"" placeholder:"DIR" help:"Read the job that keeps its state here, running or not."`
	Redis string `group:"Store (one of these)" xor:"store" required:"" placeholder:"URL" help:"Read the Redis that the job publishes to."`
}

type closingStore interface {
	features.Store
	Close() error
}

func (f *storeFlags) open(ctx context.Context, a *app, job string) (closingStore, error) {
	jobs, err := a.code(job)
	if err != nil {
		return nil, err
	}
	if f.Redis != "" {
		return features.OpenRedis(ctx, f.Redis, jobs...)
	}
	return &follower{dir: f.Data, jobs: jobs}, nil
}

type serverFlags struct {
	GRPC     string `name:"grpc" placeholder:"ADDR" help:"Serve gRPC on HOST:PORT or unix:PATH."`
	Token    string `placeholder:"TOKEN" help:"Demand this bearer token. Better set as FEATUREPIPE_TOKEN."`
	Insecure bool   `help:"Allow an address other than loopback without a token."`

	admin serving.Admin // the job, if this process runs it
}

// defaultAddr is a variable so that tests need not own the real port.
var defaultAddr = serving.DefaultAddr

func (f *serverFlags) listen(addr string) (*serving.Server, error) {
	if addr == "" {
		addr = defaultAddr
	}
	server, err := serving.Listen(addr, serving.Options{Token: f.Token, Insecure: f.Insecure, Admin: f.admin})
	if errors.Is(err, serving.ErrExposed) {
		return nil, usagef("%w: set --token, or pass --insecure", err)
	}
	return server, err
}

type sampleFlags struct {
	SampleDir   string   `group:"Serving" placeholder:"DIR" help:"Keep a sample of the rows that are served here, for the audit command."`
	SampleRate  share    `group:"Serving" placeholder:"SHARE" help:"The share of rows to keep. Default: 0.001."`
	SampleLimit byteSize `group:"Serving" placeholder:"SIZE" help:"Delete the oldest samples past this size. Default: 1GiB."`
}

// sample returns the store to serve, and what to call once it is served no more.
func (f *sampleFlags) sample(a *app, store features.Store) (_ features.Store, end func(), err error) {
	if *f == (sampleFlags{}) {
		return store, func() {}, nil
	} else if f.SampleDir == "" {
		return nil, nil, usagef("--sample-rate and --sample-limit need --sample-dir")
	}
	log, err := samples.Open(store, f.SampleDir, samples.Options{Rate: float64(f.SampleRate), Limit: int64(f.SampleLimit), Logger: a.log})
	if err != nil {
		return nil, nil, err
	}
	return log, log.Close, nil
}

// share is a flag above zero, and at most one.
type share float64

func (s *share) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(string(text), 64)
	if valid := err == nil && n > 0 && n <= 1; !valid {
		return fmt.Errorf("want a number above 0 and at most 1, such as 0.001, not %q", text)
	}
	*s = share(n)
	return nil
}
