// Managed code whose stacks are known by construction. It runs each case in turn, for ever.
// Usage: Exact INTEROP_LIBRARY. After its first round it waits for a file named "go", so that no rundown meets an unload.
// TRIMMED is for the arm64 runtime of the tests, which lacks some of the framework. The library then lies beside it.
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.Json;
using static System.Runtime.CompilerServices.MethodImplOptions;

static unsafe class Exact
{
    const int Rounds = 1_000_000;
    static long sink;
    static volatile string nothing = null;

    [MethodImpl(NoInlining | NoOptimization)]
    static void Main(string[] arguments)
    {
#if !TRIMMED
        NativeLibrary.SetDllImportResolver(typeof(Exact).Assembly, (_, _, _) => NativeLibrary.Load(arguments[0]));
#endif
        for (int round = 0; ; round++)
        {
            TinyCalls();
            LongLoop();
            Catches();
            Dispatches();
            CallsNative();
            SizedFrame(100 + round % 100);
            Allocates();
            UsesFramework();
            // Whichever comes first gets the lower address.
            if (round % 2 == 0) { CallsApples(); CallsPears(); }
            else { CallsPears(); CallsApples(); }
            Recurse(1000);
            if (round > 0) continue;
            for (int i = 0; i < 4; i++) Allocates();
            Console.WriteLine("ready");
            while (!File.Exists("go")) Thread.Sleep(10);
        }
    }

    [MethodImpl(NoInlining)]
    static void Spin(int rounds)
    {
        for (int i = 0; i < rounds; i++) sink += i;
    }

    // Optimised, these keep no frame pointer. The leaf divides, since some CPUs take no interrupt in a quicker one.
    [MethodImpl(NoInlining)]
    static long TinyLeaf(long n)
    {
        uint odd = (uint)n | 1;
        return ~0u / odd / odd / odd / odd + n;
    }

    [MethodImpl(NoInlining)]
    static long TinyMiddle(long n) => TinyLeaf(n) + 1;

    [MethodImpl(NoInlining)]
    static void TinyCalls()
    {
        for (int i = 0; i < Rounds; i++) sink += TinyMiddle(i);
    }

    // Its unoptimised frame is taken over by on-stack replacement.
    [MethodImpl(NoInlining)]
    static void LongLoop()
    {
        long a = 1, b = 2, c = 3;
        for (int i = 0; i < Rounds; i++) (a, b, c) = (b + TinyLeaf(i), c ^ a, a + b);
        sink += a + b + c;
    }

    [MethodImpl(NoInlining)]
    static void Throws(int n)
    {
        // One in eight comes from the hardware, by way of a signal.
        if (n % 8 == 0) sink += nothing.Length;
        throw new InvalidOperationException();
    }

    [MethodImpl(NoInlining)]
    static void CleansUp(int n)
    {
        try { Throws(n); }
        finally { InFinally(); }
    }

    [MethodImpl(NoInlining)]
    static void Catches()
    {
        for (int i = 0; i < 200; i++)
        {
            try { CleansUp(i); }
            catch (SystemException) when (InFilter()) { InCatch(); }
        }
    }

    [MethodImpl(NoInlining)]
    static bool InFilter() { Spin(20_000); return true; }

    [MethodImpl(NoInlining)]
    static void InFinally() { Spin(20_000); sink++; }

    [MethodImpl(NoInlining)]
    static void InCatch() { Spin(20_000); sink++; }

    interface IShape { long Area(uint side); }

    class Shape<T> : IShape
    {
        [MethodImpl(NoInlining)]
        public long Area(uint side) => ~0u / side / side / side;
    }

    static readonly IShape[] Shapes = [new Shape<int>(), new Shape<long>(), new Shape<string>(), new Shape<byte>()];

    [MethodImpl(NoInlining)]
    static void Dispatches()
    {
        for (int i = 0; i < Rounds; i++) sink += Shapes[i & 3].Area((uint)i | 1);
    }

    delegate long Callback(long n);

    static readonly Callback Marshalled = ThroughDelegate;

    [DllImport("interop", EntryPoint = "native_outer")]
    static extern long WithPointer(delegate* unmanaged[Cdecl]<long, long> callback, long n);

    [DllImport("interop", EntryPoint = "native_outer", SetLastError = true)]
    static extern long WithDelegate(Callback callback, long n);

    [UnmanagedCallersOnly(CallConvs = [typeof(CallConvCdecl)])]
    static long ThroughPointer(long n) => TinyLeaf(n) + 1;

    [MethodImpl(NoInlining)]
    static long ThroughDelegate(long n) => TinyLeaf(n) + 1;

    [MethodImpl(NoInlining)]
    static void CallsNative()
    {
        for (int i = 0; i < Rounds / 10; i++) sink += WithPointer(&ThroughPointer, i) + WithDelegate(Marshalled, i);
    }

    [MethodImpl(NoInlining)]
    static void SizedFrame(int size)
    {
        long* locals = stackalloc long[size];
        Spin(5 * Rounds);
        sink += locals[size - 1];
    }

    static readonly object[] Survivors = new object[1000];

    [MethodImpl(NoInlining)]
    static void Allocates()
    {
        for (int i = 0; i < Rounds / 10; i++) Survivors[i % Survivors.Length] = new byte[i % 200];
        // A dynamic method's code is freed in the second collection after its last use.
        for (int i = 0; i < 2; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    [MethodImpl(NoInlining)]
    static string Key(string word) { Spin(500); return word; }

    [MethodImpl(NoInlining)]
    static void UsesFramework()
    {
        for (int i = 0; i < 20; i++)
        {
            var words = Enumerable.Range(0, 200).Select(n => $"word {n * 7919 % 200}").OrderBy(Key).ToList();
#if !TRIMMED
            sink += JsonSerializer.Deserialize<List<string>>(JsonSerializer.Serialize(words)).Count;
#endif
        }
    }

    // The code of these is collected in every round. A dynamic method's address then goes to the other kind.
    [MethodImpl(NoInlining)]
    static void CallsApples() => sink += Dynamic("DynamicApple")(Rounds) + Collectible("CollectibleApple")(Rounds);

    [MethodImpl(NoInlining)]
    static void CallsPears() => sink += Dynamic("DynamicPear")(Rounds) + Collectible("CollectiblePear")(Rounds);

    static Func<long, long> Dynamic(string name)
    {
        var method = new DynamicMethod(name, typeof(long), [typeof(long)]);
        EmitLoop(method.GetILGenerator());
        return method.CreateDelegate<Func<long, long>>();
    }

    static Func<long, long> Collectible(string name)
    {
        var assembly = AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Fruit"), AssemblyBuilderAccess.RunAndCollect);
        var type = assembly.DefineDynamicModule("Fruit").DefineType("Fruit", TypeAttributes.NotPublic);
        var attributes = MethodAttributes.Public | MethodAttributes.Static;
        EmitLoop(type.DefineMethod(name, attributes, typeof(long), [typeof(long)]).GetILGenerator());
        return type.CreateType().GetMethod(name).CreateDelegate<Func<long, long>>();
    }

    // Counts four times its argument down to zero.
    static void EmitLoop(ILGenerator il)
    {
        var (left, again) = (il.DeclareLocal(typeof(long)), il.DefineLabel());
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ldc_I8, 4L);
        il.Emit(OpCodes.Mul);
        il.Emit(OpCodes.Stloc, left);
        il.MarkLabel(again);
        il.Emit(OpCodes.Ldloc, left);
        il.Emit(OpCodes.Ldc_I8, 1L);
        il.Emit(OpCodes.Sub);
        il.Emit(OpCodes.Dup);
        il.Emit(OpCodes.Stloc, left);
        il.Emit(OpCodes.Brtrue, again);
        il.Emit(OpCodes.Ldloc, left);
        il.Emit(OpCodes.Ret);
    }

    [MethodImpl(NoInlining)]
    static void Bottom() { Spin(5 * Rounds); sink++; }

    [MethodImpl(NoInlining)]
    static void Recurse(int depth)
    {
        long* locals = stackalloc long[32];
        if (depth > 1) Recurse(depth - 1); else Bottom();
        sink += locals[depth & 31];
    }
}
