// A web service on loopback whose routes each spend their time in one known way. It prints "ready PORT".
using System.Diagnostics;
using System.Net;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.DependencyInjection;
using static System.Runtime.CompilerServices.MethodImplOptions;

// The empty builder reads no configuration, so no environment variable can add a listening address.
var builder = WebApplication.CreateEmptyBuilder(new WebApplicationOptions());
builder.WebHost.UseKestrelCore().ConfigureKestrel(kestrel => kestrel.Listen(IPAddress.Loopback, 0));
builder.Services.AddRouting();
var app = builder.Build();
app.Use(Audit.PassOnAsync);
app.MapGet("/catalogue", () => Catalogue.Rows);
app.MapGet("/feed", () => Results.Stream(new System.IO.Pipelines.Pipe().Reader));
app.MapGet("/orders/{id:int}", Orders.ShowAsync);
app.MapGet("/quotes/{id}", Pricing.Quote);
app.MapPost("/ledger", Ledger.Append);
app.MapGet("/parcels/{id}", (string id) => Courier.TrackAsync(app.Urls.Single()));
app.MapGet("/depot", () => Task.Delay(150));
app.MapGet("/customers/{name}", Customers.QueryAsync);
app.MapGet("/thumbnails", Thumbnails.RenderAsync);
app.MapGet("/sweep", Janitor.Sweep);
app.MapGet("/files/{*path}", (string path) => path.Length);
app.MapGet("/refunds/{id}", (int id) => id % 2 == 0 ? id : throw new InvalidOperationException());
app.MapGet("/rates/{page}", Rates.ReadAsync);
app.MapGet("/stuck", Gateway.AwaitReplyAsync);
app.MapGet("/ping", () => "pong");
await app.StartAsync();
Console.WriteLine($"ready {new Uri(app.Urls.Single()).Port}");
await Task.Delay(TimeSpan.FromMinutes(10));

// Every request passes through here, and none spends its time here.
static class Audit
{
    public static async Task PassOnAsync(HttpContext context, RequestDelegate next) => await next(context);
}

static class Catalogue
{
    // Each answer takes the server long to write as JSON.
    public static readonly double[] Rows = Enumerable.Range(0, 2_000_000).Select(row => 1.0 / (row + 1)).ToArray();
}

static class Orders
{
    // The slow call starts second and is awaited last, when another has already come back.
    public static async Task<int> ShowAsync(int id)
    {
        var (discount, stock) = (Warehouse.AskDiscountAsync(), Warehouse.AskStockAsync());
        return await discount + await stock;
    }
}

static class Warehouse
{
    public static async Task<int> AskDiscountAsync() { await Task.Delay(5); return 1; }

    public static async Task<int> AskStockAsync() { await Task.Delay(300); return 2; }
}

static class Pricing
{
    [DllImport("libc")] static extern int clock_gettime(int clock, out Timespec time);

    readonly record struct Timespec(long Seconds, long Nanoseconds);

    static double ThreadCpuMs => clock_gettime(3, out var time) == 0 ? time.Seconds * 1e3 + time.Nanoseconds / 1e6 : 0;

    // Takes 30 ms of CPU time, however busy the machine is.
    [MethodImpl(NoInlining)]
    public static int Quote(int id)
    {
        for (double end = ThreadCpuMs + 30; ThreadCpuMs < end;)
            for (int i = 0; i < 50_000; i++) id = id * 31 + i;
        return id;
    }
}

static class Ledger
{
    [MethodImpl(NoInlining)]
    public static int Append() { Thread.Sleep(100); return 1; }
}

static class Courier
{
    static readonly HttpClient Client = new(new SocketsHttpHandler { UseProxy = false });

    public static async Task<string> TrackAsync(string site) => await Client.GetStringAsync($"{site}/depot?key=hushhush");
}

// Stands in for Microsoft.Data.SqlClient, which announces its commands in this way.
static class Customers
{
    static readonly DiagnosticListener Sql = new("SqlClientDiagnosticListener");

    public static async Task<int> QueryAsync(string name)
    {
        var command = new { Command = new { CommandText = "SELECT hushhush", Connection = new { Database = "crm" } } };
        Sql.Write("Microsoft.Data.SqlClient.WriteCommandBefore", command);
        await Task.Delay(100);
        Sql.Write("Microsoft.Data.SqlClient.WriteCommandAfter", command);
        return 1;
    }
}

static class Thumbnails
{
    // Leaves the pool one worker, and has its own work wait for that one behind a sleeper.
    public static async Task<int> RenderAsync()
    {
        ThreadPool.GetMinThreads(out int fewest, out int ports);
        ThreadPool.GetMaxThreads(out int most, out int mostPorts);
        ThreadPool.SetMinThreads(1, ports);
        ThreadPool.SetMaxThreads(1, mostPorts);
        await Task.Delay(20);
        ThreadPool.UnsafeQueueUserWorkItem(_ => Thread.Sleep(200), null);
        await Task.Yield();
        ThreadPool.SetMaxThreads(most, mostPorts);
        ThreadPool.SetMinThreads(fewest, ports);
        return 1;
    }
}

static class Janitor
{
    static object[] kept;

    [MethodImpl(NoInlining)]
    public static int Sweep()
    {
        kept ??= Enumerable.Range(0, 300_000).Select(_ => new object[1]).ToArray();
        for (int i = 0; i < 5; i++) GC.Collect();
        return kept.Length;
    }
}

static class Rates
{
    // A page takes as many seconds as its number says.
    public static async Task<int> ReadAsync(int page)
    {
        await Task.Delay(10);
        await RefreshAsync(page);
        return page;
    }

    static async Task RefreshAsync(int seconds) => await Task.Delay(1000 * seconds);
}

static class Gateway
{
    static readonly TaskCompletionSource Reply = new();

    public static async Task AwaitReplyAsync() { Console.WriteLine("stuck"); await Reply.Task; }
}
