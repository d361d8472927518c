package serving

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/featurepipe/featurepipe/schemas/featurepipev1"
	"github.com/featurepipe/featurepipe/streaming"
)

// An Admin acts on a running job. A *streaming.Job is one, and so is a [Client].
type Admin interface {
	// Savepoint exports the job's state to a path on the job's machine, or on S3.
	Savepoint(ctx context.Context, path string) error
	// StopWithSavepoint also ends the job there, unless the export fails.
	StopWithSavepoint(ctx context.Context, path string) error
	// Erase removes the entities that have these values in a key column, for good.
	Erase(ctx context.Context, column string, keys ...string) (streaming.Erasure, error)
}

// adminService implements AdminService on an Admin.
type adminService struct {
	pb.UnimplementedAdminServiceServer
	admin Admin
}

func (s adminService) Savepoint(ctx context.Context, in *pb.SavepointRequest) (*pb.SavepointResponse, error) {
	save := s.admin.Savepoint
	if in.Stop {
		save = s.admin.StopWithSavepoint
	}
	if err := save(ctx, in.Path); err != nil {
		return nil, encodeError(err)
	}
	return &pb.SavepointResponse{}, nil
}

// Savepoint implements [Admin].
func (c *Client) Savepoint(ctx context.Context, path string) error {
	_, err := c.admin.Savepoint(ctx, &pb.SavepointRequest{Path: path})
	return decodeAdminError(err)
}

// StopWithSavepoint implements [Admin].
func (c *Client) StopWithSavepoint(ctx context.Context, path string) error {
	_, err := c.admin.Savepoint(ctx, &pb.SavepointRequest{Path: path, Stop: true})
	return decodeAdminError(err)
}

func decodeAdminError(err error) error {
	switch status.Code(err) {
	case codes.OK:
		return nil
	case codes.Unimplemented:
		return errors.New("this server only serves features: ask the process that runs the job")
	}
	return decodeError(err)
}
