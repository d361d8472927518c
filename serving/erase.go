package serving

import (
	"context"

	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
	"github.com/featurepipe/featurepipe/streaming"
)

func (s adminService) Erase(ctx context.Context, in *pb.EraseRequest) (*pb.EraseResponse, error) {
	keys := make([]string, len(in.Keys))
	for i, key := range in.Keys {
		keys[i] = string(key)
	}
	e, err := s.admin.Erase(ctx, in.Column, keys...)
	if err != nil {
		return nil, encodeError(err)
	}
	return &pb.EraseResponse{Rows: e.Rows, Searched: e.Searched, Others: e.Others, Unnamed: e.Unnamed}, nil
}

// Erase implements [Admin].
func (c *Client) Erase(ctx context.Context, column string, keys ...string) (streaming.Erasure, error) {
	in := &pb.EraseRequest{Column: column}
	for _, key := range keys {
		in.Keys = append(in.Keys, []byte(key))
	}
	out, err := c.admin.Erase(ctx, in)
	if err != nil {
		return streaming.Erasure{}, decodeAdminError(err)
	}
	return streaming.Erasure{Rows: out.Rows, Searched: out.Searched, Others: out.Others, Unnamed: out.Unnamed}, nil
}
