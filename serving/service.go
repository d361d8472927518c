package serving

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/featurepipe/featurepipe/features"
	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
)

// service implements FeatureService on a store.
type service struct {
	pb.UnimplementedFeatureServiceServer
	store features.Store
}

func (s service) Lookup(ctx context.Context, in *pb.LookupRequest) (*pb.LookupResponse, error) {
	request, err := decodeRequest(in)
	if err != nil {
		return nil, encodeError(err)
	}
	results, err := s.lookup(ctx, request)
	if err != nil {
		return nil, encodeError(err)
	}
	out := &pb.LookupResponse{Results: make([]*pb.Result, len(results))}
	for i, result := range results {
		if out.Results[i], err = encodeResult(result); err != nil {
			return nil, encodeError(err)
		}
	}
	return out, nil
}

// lookup runs users' aggregates, whose panic must not end the job in this process.
func (s service) lookup(ctx context.Context, request features.Request) (_ []features.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("lookup panicked: %v", cause)
			slog.Error("lookup panicked", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	return s.store.Lookup(ctx, request)
}

func (s service) Catalogue(ctx context.Context, _ *pb.CatalogueRequest) (*pb.CatalogueResponse, error) {
	views, err := s.store.Catalogue(ctx)
	if err != nil {
		return nil, encodeError(err)
	}
	out := &pb.CatalogueResponse{}
	for _, view := range views {
		out.Views = append(out.Views, encodeView(view))
	}
	return out, nil
}
